from tests.batches import RULES, build_batch
from tests.review_client import create_key
from tests.servers import wait_until


def create_upload(service, text):
    return f"/v1/uploads/{service.http.post('/v1/uploads', files={'data': text}).json()['id']}"


def test_large_upload_is_sampled_by_default(service):
    url = create_upload(service, build_batch(70_000))
    sampled = service.http.post(f"{url}/check", json={"rules": RULES}).json()
    assert (sampled["records"], sampled["columns"]) == (70_000, ["id", "a", "b", "total"])
    counts = sampled["report"]["data"]
    assert counts["records"] < 70_000 and 0.13 < counts["failed"] / counts["records"] < 0.15
    assert (
        service.http.post(f"{url}/check?whole=true", json={"rules": RULES}).json()["report"]["data"]["failed"] == 10_000
    )
    service.http.delete(url)


def test_upload_is_private_to_its_key(service):
    url = create_upload(service, build_batch().replace("r0", "firm-y7"))
    colleague = {"Authorization": f"Bearer {create_key(service, 'submit')}"}
    assert service.http.post(f"{url}/check", json={}, headers=colleague).status_code == 404
    service.http.delete(url, headers=colleague)
    assert service.http.post(f"{url}/check", json={"rules": "c > 0"}).json()["report"]["errors"][0]["line"] == 1
    assert service.http.delete(url).status_code == 204
    assert service.http.post(f"{url}/check", json={}).status_code == 404
    wait_until(lambda: not [*service.data_dir.glob("jobs/upload-*"), *service.data_dir.glob("scratch/*/*/sample")], 60)
