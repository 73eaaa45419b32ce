"""Earlier periods in the service: as earlier jobs, uploads and result directories."""

import json

import pytest

import editrules
from app.client import Client, ServiceError
from editrules import Options
from editrules.inference.options import EstimateOptions
from tests.panel import RULES, blank_records, simulate_panel
from tests.review_client import ReviewClient

OPTIONS = Options(effort=0.1, imputations=2)
HISTORY_RULES = f"{RULES}\na <= 3 * previous(a)"
FIRST, SECOND, THIRD = (
    blank_records(period, [index]).write_csv() for index, period in enumerate(simulate_panel(3, 60))
)


def test_previous_names_earlier_job(service, tmp_path):
    earlier = service.run_job(SECOND, RULES, options=OPTIONS)
    service.client.download(earlier, tmp_path / "earlier")
    job = service.run_job(THIRD, HISTORY_RULES, options=OPTIONS, side_tables={"previous": [FIRST, earlier.id]})
    uploaded = service.run_job(
        THIRD, HISTORY_RULES, options=OPTIONS, side_tables={"previous": [FIRST, tmp_path / "earlier"]}
    )
    files = service.download_result(job)
    assert files == service.download_result(uploaded)
    assert json.loads(files["summary.json"])["history"]["periods"] == 2

    for name, text in {"first.csv": FIRST, "third.csv": THIRD}.items():
        (tmp_path / name).write_text(text)
    previous = [tmp_path / "first.csv", tmp_path / "earlier"]
    expected = editrules.edit(tmp_path / "third.csv", HISTORY_RULES, previous=previous, effort=0.1, imputations=2)
    expected.write(tmp_path / "expected")
    assert files["edited.csv"] == (tmp_path / "expected" / "edited.csv").read_bytes()
    report = service.client.estimate(job.id, EstimateOptions(total=["a"]), previous=earlier.id)
    assert report.model_dump() == editrules.estimate(expected, previous=previous[1], total="a").as_json()

    service.client.delete(earlier.id)
    record = ReviewClient(service, job.id).get_record(3)
    assert record["cells"][0]["previous"] == SECOND.splitlines()[3].split(",")[1]


def test_job_of_other_organisation_is_not_history(service):
    earlier = service.run_job(SECOND, RULES, options=OPTIONS)
    with (
        Client(service.url, service.create_key("another")) as client,
        pytest.raises(ServiceError, match="no successful edit"),
    ):
        client.submit(THIRD, RULES, side_tables={"previous": earlier.id})


def test_probabilities_need_their_table(service):
    response = service.http.post("/v1/jobs", json={"data": THIRD, "rules": RULES, "previous_probabilities": SECOND})
    assert response.status_code == 422 and "must follow" in response.text
