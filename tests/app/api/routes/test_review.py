import csv
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from app.client import Client
from editrules import Options
from tests.batches import RULES, build_batch
from tests.make_fixture import FIXTURES
from tests.review_client import ReviewClient, create_key, get_cell_attributes
from tests.servers import ServiceUnderTest, wait_until

# In `build_batch()`, records 1, 8, 15, 22 and 29 have a tenfold total. The first is a=100, b=40, total=1400.


@pytest.fixture(scope="module")
def read_only_clerk(service):
    return ReviewClient(service, service.run_job(build_batch(), RULES).id)


@pytest.fixture
def clerk(service):
    return ReviewClient(service, service.run_job(build_batch(), RULES).id)


def read_csv_rows(clerk, path):
    return list(csv.DictReader(clerk.get(path).text.splitlines()))


def rerun_job(service, clerk):
    job = service.client.wait(clerk.post("reruns").raise_for_status().json()["id"])
    assert job.status == "successful", job.error
    return ReviewClient(service, job.id)


def test_search_sorts_and_filters_records(read_only_clerk):
    edited, listed = (
        read_csv_rows(read_only_clerk, "results/edited.csv"),
        read_csv_rows(read_only_clerk, "results/review.csv"),
    )
    erroneous_ids = ["r0", "r7", "r14", "r21", "r28"]
    assert read_only_clerk.search_ids() == [row["id"] for row in listed]
    assert read_only_clerk.search_ids(after_rank=2, offset=1, limit=2) == [row["id"] for row in listed[3:5]]
    by_total = [row["id"] for row in sorted(edited, key=lambda row: -int(row["total"]))]
    assert read_only_clerk.search_ids(sort="value", sort_column="total", descending=True) == by_total
    assert set(read_only_clerk.search_ids(sort="probability", sort_column="total", descending=True, limit=5)) == set(
        erroneous_ids
    )
    assert read_only_clerk.search_ids(sort="id", limit=3) == ["r0", "r1", "r2"]
    for query in {"status": "edited"}, {"rule": "sum"}, {"field": "total", "least_probability": 0.5}:
        assert read_only_clerk.search_ids(sort="record", **query) == erroneous_ids
    assert read_only_clerk.search_ids(
        sort="record", id="R2", where=[{"column": "a", "test": "at-least", "value": "170"}]
    ) == [row["id"] for row in edited if "r2" in row["id"] and int(row["a"]) >= 170]
    assert read_only_clerk.search_ids(reviewed=True) == []
    assert read_only_clerk.post("search", sort="value", sort_column="nowhere").status_code == 422


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_index_supports_each_result_format(service, suffix):
    data = build_batch().replace(",", ";").replace("r0;100;40;1400", "=r0;99,5;40,5;1400").replace("id;a;", "id;-a;")
    job = service.run_job(data, RULES.replace(" a ", " `-a` ").replace("\na", "\n`-a`"), options=Options(format=suffix))
    record = ReviewClient(service, job.id).get_record(1)
    assert (record["id"], [rule["name"] for rule in record["failed_rules"]]) == ("=r0", ["sum"])
    assert get_cell_attributes(record, "reported") == {"-a": "99.5", "b": "40.5", "total": "1400"}
    assert get_cell_attributes(record, "changed") == {"-a": False, "b": False, "total": True}
    assert get_cell_attributes(record, "proposed")["total"] == "140"
    assert get_cell_attributes(record, "probability")["total"] > 0.9


def test_undo_reverts_attributed_decisions(service, clerk):
    named = ReviewClient(service, clerk.job_id, create_key(service, name="Desk 4"))
    before = clerk.get("review").json()["progress"]["remaining"]
    score = clerk.get_record(1)["score"]
    accepted = named.decide_record(1, total="accept", comment="By telephone")
    decision = get_cell_attributes(accepted, "decision")["total"]
    assert (decision["by"], decision["value"], decision["comment"]) == ("Desk 4", "140", "By telephone")
    assert not accepted["reviewed"]
    assert named.decide_record(1, approve=True)["reviewed"]
    assert clerk.search_ids(reviewed=True) == ["r0"]
    assert clerk.get("review").json()["progress"]["remaining"] == pytest.approx(before - score)
    assert [(row["field"], row["action"], row["by"]) for row in read_csv_rows(clerk, "decisions.csv")] == [
        ("total", "accept", "Desk 4"),
        ("a", "keep", "Desk 4"),
        ("b", "keep", "Desk 4"),
    ]
    assert get_cell_attributes(clerk.undo_revision(1).json(), "decision") == get_cell_attributes(accepted, "decision")
    assert not any(get_cell_attributes(clerk.undo_revision(1).json(), "decision").values())
    assert clerk.undo_revision(1).status_code == 409
    assert clerk.get("review").json()["revised"] == 0
    assert [entry["action"] for entry in clerk.get("decisions").json()["items"]] == [
        "undo",
        "undo",
        "approve",
        "decide",
    ]
    assert clerk.get("review").json()["progress"]["remaining"] == pytest.approx(before)


def test_concurrent_decisions_on_one_version_conflict(service, clerk):
    clerks = [ReviewClient(service, clerk.job_id, create_key(service, name=f"Desk {number}")) for number in range(4)]
    with ThreadPoolExecutor() as pool:
        responses = list(
            pool.map(lambda index: clerks[index].post_decisions(1, version=0, total=150 + index), range(4))
        )
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]
    (only,) = clerk.get_record(1)["history"]
    assert all(only["by"] in response.json()["detail"] for response in responses if response.status_code == 409)


def test_infeasible_decision_reports_conflict(clerk):
    assert "a >= 0" in clerk.post_decisions(1, a=-5).json()["detail"]
    proposed = get_cell_attributes(clerk.decide_record(1, total="keep", a="keep"), "proposed")
    assert proposed == {"a": "100", "b": "1300", "total": "1400"}
    response = clerk.post_decisions(1, b="keep")
    assert response.status_code == 422
    assert "a, b, total" in response.text and "total == a + b" in response.text and "1400" not in response.text
    assert clerk.get_record(1)["version"] == 1
    assert get_cell_attributes(clerk.decide_record(1, total="clear"), "proposed")["total"] == "140"


def test_reruns_inherit_decisions(service):
    cell_flags = "id,field,mark\nr7,total,locked\nr7,a,locked\nr1,a,wrong\n"
    first = ReviewClient(service, service.run_job(build_batch(), RULES, side_tables={"cells": cell_flags}).id)
    before = first.get("results/edited.csv").text
    assert first.post("reruns").status_code == 409
    first.decide_record(1, total="keep", b=400)
    first.decide_record(2, a=7, b=8)
    first.decide_record(3, a=170)
    second = rerun_job(service, first)
    edited = [[row[name] for name in ("a", "b", "total")] for row in read_csv_rows(second, "results/edited.csv")]
    assert edited[:2] == [["1000", "400", "1400"], ["7", "8", "15"]]
    assert edited[2][0] == "170" and edited[7][2] == "2460"
    assert first.get("results/edited.csv").text == before
    assert first.get("review").json()["later_job_ids"] == [second.job_id]
    assert service.http.delete(f"/v1/jobs/{first.job_id}").status_code == 204

    assert get_cell_attributes(second.get_record(1), "reported")["b"] == "40"
    assert get_cell_attributes(second.undo_revision(3).json(), "proposed")["a"] == "174"
    second.decide_record(15, approve=True)
    third = rerun_job(service, second)
    edited = read_csv_rows(third, "results/edited.csv")
    assert (edited[0]["b"], edited[2]["a"], edited[7]["total"]) == ("400", "174", "2460")
    assert third.search_ids(reviewed=True) == ["r14"]
    assert len(third.get("decisions").json()["items"]) == 5


def test_cell_values_are_confined_to_job_files(service):
    secrets = ["7654321", "3141592", "said-the-owner", "firm-x9"]
    clerk = ReviewClient(
        service, service.run_job(build_batch().replace("r0,100,40,1400", "firm-x9,100,40,3141592"), RULES).id
    )
    assert clerk.search_ids(id="firm-x9") == ["firm-x9"]
    clerk.decide_record(1, a=7654321, comment="said-the-owner")

    def find_files_with_secrets(paths):
        return [path for path in paths if any(secret.encode() in read_content(path) for secret in secrets)]

    def read_content(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    audit = service.http.get("/v1/audit").text
    assert f"jobs/{clerk.job_id}/records/1" in audit
    assert not any(secret in audit + service.read_logs() for secret in secrets[2:])
    assert not find_files_with_secrets(service.data_dir.glob("editrules.db*"))
    assert find_files_with_secrets(service.data_dir.glob("scratch/**/*"))
    service.http.delete(f"/v1/jobs/{clerk.job_id}")
    wait_until(lambda: not find_files_with_secrets(service.data_dir.rglob("*")), 60)


def test_result_without_model_can_be_reviewed(tmp_path):
    shutil.copytree(FIXTURES / "0.1.0", tmp_path / "data")
    with ServiceUnderTest(tmp_path) as service:
        with Client(service.url, (FIXTURES / "0.1.0" / "test-key.txt").read_text()) as client:
            _, finished = client.jobs()
        clerk = ReviewClient(service, finished.id, create_key(service, organisation="default"))
        assert clerk.search_ids(limit=2) == ["r22", "r23"]
        record = clerk.decide_record(1, total="keep")
        a, b, total = map(int, get_cell_attributes(record, "proposed").values())
        assert (a + b, total, record["explanations"]) == (1400, 1400, None)
        assert clerk.decide_record(1, approve=True)["reviewed"]


def test_documented_review_example(service, require_program, clerk):
    docs = Path(__file__).parents[4] / "docs"
    start, example = (
        re.search(r"```bash\n(.*?)```", (docs / name).read_text(), re.S)[1] for name in ("api.md", "review.md")
    )
    environment = service.environment | {"EDITRULES_URL": service.url, "job": f"/v1/jobs/{clerk.job_id}"}
    require_program("curl")
    subprocess.run(["bash", "-ec", f"{start.splitlines()[0]}\n{example}"], env=environment, check=True)
    (later,) = clerk.get("review").json()["later_job_ids"]
    service.client.wait(later)
    change = next(
        row for row in read_csv_rows(ReviewClient(service, later), "results/changes.csv") if row["field"] == "total"
    )
    assert [change[name] for name in ("reported", "edited", "reason")] == ["1400", "150", "decided in review"]


def test_proposed_explanation_has_proposed_values(service):
    clerk = ReviewClient(
        service, service.run_job(build_batch(), RULES, side_tables={"cells": "id,field,mark\nr1,a,wrong\n"}).id
    )
    assert [clerk.get_record(2)["explanations"][0][name] for name in ("values", "proposed")] == [{}, True]
    record = clerk.decide_record(1, total="keep", b="keep")
    (explanation,) = record["explanations"]
    assert (explanation["values"], explanation["proposed"]) == (
        {"a": get_cell_attributes(record, "proposed")["a"]},
        True,
    )


def test_rerun_inherits_title(service):
    def submit_job(title, **headers):
        return service.http.post(
            "/v1/jobs", json={"data": build_batch(), "rules": RULES, "title": title}, headers=headers
        )

    job = service.client.wait(submit_job(" Retail,\n2026\0", **{"Idempotency-Key": "titled"}).json()["id"])
    assert job.title == "Retail, 2026\ufffd"
    assert submit_job("Another", **{"Idempotency-Key": "titled"}).status_code == 422
    assert "at most 100" in submit_job("x" * 101).json()["detail"]
    clerk = ReviewClient(service, job.id)
    clerk.decide_record(1, approve=True)
    assert service.client.job(rerun_job(service, clerk).job_id).title == job.title


def test_decision_updates_other_probabilities(clerk):
    before = clerk.get_record(1)
    assert before["explanations"][0]["values"] == {"total": "140"}
    assert get_cell_attributes(before, "probability")["a"] + get_cell_attributes(before, "probability")["b"] < 0.2
    remaining_before = clerk.get("review").json()["progress"]["remaining"]
    after = clerk.decide_record(1, total="keep")
    assert get_cell_attributes(after, "probability")["a"] + get_cell_attributes(after, "probability")["b"] > 0.99
    assert after["explanations"] and all("total" not in entry["values"] for entry in after["explanations"])
    assert after["score"] > before["score"]
    remaining_after = clerk.get("review").json()["progress"]["remaining"]
    assert remaining_after == pytest.approx(remaining_before - before["score"] + after["score"])


def test_accept_restores_proposal_after_keep(clerk):
    clerk.decide_record(1, total="keep")
    record = clerk.decide_record(1, total="accept")
    assert get_cell_attributes(record, "proposed") == {"a": "100", "b": "40", "total": "140"}
    assert clerk.decide_record(1, total="accept")["version"] == record["version"] == record["undo_version"] == 2


def test_repeated_request_is_saved_once(service, clerk):
    def post_approval(idempotency_key):
        path, headers = f"/v1/jobs/{clerk.job_id}/records/1/decisions", {"Idempotency-Key": idempotency_key}
        return service.http.post(path, json={"version": 0, "approve": True}, headers=headers)

    with ThreadPoolExecutor() as pool:
        assert [response.json()["version"] for response in pool.map(post_approval, "aaa")] == [1, 1, 1]
    assert post_approval("b").status_code == 409


def test_decisions_file_has_every_comment(service, clerk):
    clerk.decide_record(1, total=150)
    clerk.decide_record(1, approve=True, comment="Rang")
    ReviewClient(service, clerk.job_id, create_key(service, name="Desk 5")).decide_record(1, comment="Agreed")
    clerk.decide_record(2, comment="No reply")
    assert [(row["record"], row["field"], row["comment"]) for row in read_csv_rows(clerk, "decisions.csv")] == [
        *(("1", field, "Rang | Desk 5: Agreed") for field in ("total", "a", "b")),
        ("2", "", "No reply"),
    ]


def test_record_reopened_in_rerun_moves_up_the_list(service, clerk):
    clerk.decide_record(1, approve=True)
    rerun = rerun_job(service, clerk)
    before = rerun.get_record(1)
    assert [rule["name"] for rule in before["failed_rules"]] == ["sum"]
    rerun.undo_revision(1)
    after = rerun.decide_record(1, total="keep")
    assert before["rank"] > 20 and (after["rank"], rerun.search_ids(reviewed=False)[0]) == (1, "r0")
    assert rerun.search_ids(after_rank=after["position"]) == rerun.search_ids()[1:]
    target = rerun.get("review").json()["progress"]["remaining"] - after["score"] / 2
    assert rerun.get(f"review?target={target}").json()["progress"]["to_target"] == 1


def test_rerun_report_and_inputs_identify_their_source(service, tmp_path):
    (tmp_path / "retail.tsv").write_text(build_batch().replace(",", "\t"))
    first = ReviewClient(service, service.run_job(tmp_path / "retail.tsv", RULES).id)
    first.decide_record(1, approve=True)
    rerun = rerun_job(service, first)
    report = rerun.get("results/report.html").text
    assert rerun.job_id in report and "<title>Editing report: retail.tsv" in report
    for name, expected in ("data", "data.tsv"), ("cells", "cells.parquet"):
        assert rerun.get(f"inputs/{name}").headers["content-disposition"].endswith(f'"{expected}"')


def test_minimum_change_has_no_stopping_advice(service):
    job = service.run_job(build_batch(), RULES, options=Options(method="minimum-change"))

    assert ReviewClient(service, job.id).get("review").json()["progress"] is None


def test_known_totals_hold_in_job_and_rerun(service):
    def get_total(clerk):
        return sum(int(row["b"]) for row in read_csv_rows(clerk, "results/edited.csv"))

    data = re.sub(r"(?m)^(r[12],\d+),.*$", r"\1,,", build_batch())
    total = sum(int(row["b"]) for row in csv.DictReader(build_batch().splitlines()))
    clerk = ReviewClient(service, service.run_job(data, RULES, side_tables={"totals": f"field,total\nb,{total}"}).id)
    clerk.decide_record(2, b=45)
    refused = service.run_job(data, RULES, side_tables={"totals": "field,total\nb,1"})

    assert get_total(clerk) == get_total(rerun_job(service, clerk)) == total
    assert refused.status == "failed" and "it can be at least" in refused.error.detail


def test_correction_rules_and_patterns_survive_review_and_rerun(service):
    options = {"corrections": "if (id == 'r7') total <- total / 10", "patterns": ["total = true * 10"]}
    clerk = ReviewClient(service, service.run_job(build_batch(), RULES, options=Options(**options)).id)

    assert clerk.search_ids(sort="record", status="edited") == ["r0", "r7", "r14", "r21", "r28"]
    clerk.decide_record(2, approve=True)
    for reviewer in clerk, rerun_job(service, clerk):
        reasons = {row["id"]: row["reason"] for row in read_csv_rows(reviewer, "results/changes.csv")}
        assert reasons["r7"] == "correction rule M1" and "pattern: total is 10 times too large" in reasons["r0"]
        assert [row["records"] for row in read_csv_rows(reviewer, "results/patterns.csv")] == ["4"]
