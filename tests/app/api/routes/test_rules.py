import pytest

from app.client import ServiceError
from tests.batches import INFEASIBLE_RULES, RULES, build_batch, compute_expected_result


def test_validation_reports_conflicts_and_syntax_errors(service):
    assert service.http.post("/v1/rules/validate", json={"rules": RULES}).json()["feasible"] is True
    assert service.client.validate(INFEASIBLE_RULES).conflict == ["low", "high"]
    assert service.client.validate("a >= 0\nb >= >").errors[0].line == 2
    assert service.client.validate(RULES, build_batch()).data.failed == 5


def test_rules_cannot_include_server_file(service, tmp_path):
    (tmp_path / "private.txt").write_text("secret_field >= 0")
    for rules in (str(tmp_path / "private.txt"), f"---\ninclude:\n- {tmp_path / 'private.txt'}\n---\na >= 0"):
        report = service.client.validate(rules)
        assert report.errors
        assert "secret_field" not in report.model_dump_json()


def test_job_is_pinned_to_rule_set_version(service):
    assert [service.client.save_rule_set("annual", RULES).version for _ in range(2)] == [1, 1]
    first = service.run_job(build_batch(), rule_set="annual", idempotency_key="pinned")
    assert service.client.save_rule_set("annual", RULES + "a <= 150").version == 2
    assert service.client.submit(build_batch(), rule_set="annual", idempotency_key="pinned").id == first.id
    assert service.run_job(build_batch(), rule_set="annual").rule_set == "annual@2"
    assert service.download_result(service.run_job(build_batch(), rule_set="annual@1")) == compute_expected_result(
        build_batch()
    )
    assert service.http.get("/v1/rule-sets/annual/versions/1").text == RULES
    assert [item["version"] for item in service.http.get("/v1/rule-sets/annual").json()["items"]] == [1, 2]
    assert [
        item["version"] for item in service.http.get("/v1/rule-sets").json()["items"] if item["name"] == "annual"
    ] == [2]


@pytest.mark.parametrize("rules", [INFEASIBLE_RULES, "a >="])
def test_unusable_rules_are_not_stored(service, rules):
    with pytest.raises(ServiceError):
        service.client.save_rule_set("broken", rules)
    assert service.http.get("/v1/rule-sets/broken").status_code == 404
