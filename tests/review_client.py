"""A client of the review API, for tests."""

from app import keys
from tests.servers import ServiceUnderTest
from workers.service_context import open_database
from workers.settings import Settings


def create_key(service: ServiceUnderTest, role="review", name="", organisation="default"):
    with open_database(
        Settings(data_dir=service.data_dir, database_url=service.environment.get("EDITRULES_DATABASE_URL"))
    ) as database:
        return keys.create_key(database, organisation, keys.Role(role), name).secret


class ReviewClient:
    def __init__(self, service, job_id, key=None):
        self._http, self.job_id = service.http, job_id
        self._headers = {"Authorization": f"Bearer {key or service.key}"}

    def get(self, path):
        return self._send_request("GET", path).raise_for_status()

    def post(self, path, **body):
        return self._send_request("POST", path, json=body)

    def _send_request(self, method, path, **keywords):
        """Repeat the request while the result index is being built."""
        while True:
            response = self._http.request(method, f"/v1/jobs/{self.job_id}/{path}", headers=self._headers, **keywords)
            if response.status_code != 503 or "being prepared" not in response.text:
                return response

    def search_ids(self, **query):
        return [row["id"] for row in self.post("search", **query).raise_for_status().json()["items"]]

    def get_record(self, record):
        return self.get(f"records/{record}").json()

    def post_decisions(self, record, version=None, approve=False, comment="", **choices):
        """Post a decision for each field in `choices`: an action, or a value to set."""
        cells = [
            {"field": field, "action": choice}
            if choice in ("accept", "keep", "clear")
            else {"field": field, "action": "set", "value": str(choice)}
            for field, choice in choices.items()
        ]
        version = self.get_record(record)["version"] if version is None else version
        return self.post(f"records/{record}/decisions", version=version, cells=cells, approve=approve, comment=comment)

    def decide_record(self, record, **arguments):
        response = self.post_decisions(record, **arguments)
        assert response.status_code == 200, response.text
        return response.json()

    def undo_revision(self, record):
        return self.post(f"records/{record}/undo", version=self.get_record(record)["version"])


def get_cell_attributes(record, attribute):
    return {cell["field"]: cell[attribute] for cell in record["cells"]}
