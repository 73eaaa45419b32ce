"""Review of a routed survey: not applicable is a value that a clerk can see, accept and set."""

import csv

import pytest

from editrules import Options
from tests.api.labour_survey import RULES, SECTION, build_report
from tests.review_client import ReviewClient, get_cell_attributes


@pytest.mark.parametrize("skip_code", [None, "-8"])
def test_clerk_changes_a_filter_with_its_section(service, skip_code):
    truth, reported = build_report(skip_code, record_count=120)
    options = Options(effort=0.3, not_applicable=[skip_code] if skip_code else [])
    clerk = ReviewClient(service, service.run_job(reported.write_csv().encode(), RULES, options=options).id)
    employed, jobless = (
        int(((truth["job"] == job) & (reported["job"] == job)).arg_true()[0]) + 1 for job in ("yes", "no")
    )
    shown = skip_code or "(not applicable)"

    assert get_cell_attributes(clerk.get_record(jobless), "reported")["hours"] == shown
    assert clerk.post_decisions(employed, start="31/02/2020").status_code == 422
    assert clerk.post_decisions(jobless, job="no", hours=40).status_code in (409, 422)
    clerk.decide_record(jobless, approve=True)
    clerk.decide_record(employed, job="no")
    clerk.decide_record(employed, approve=True)
    rerun = service.client.wait(clerk.post("reruns").raise_for_status().json()["id"])

    assert rerun.status == "successful", rerun.error
    rows = list(csv.DictReader(ReviewClient(service, rerun.id).get("results/edited.csv").text.splitlines()))
    for record in employed, jobless:
        assert [rows[record - 1][name] for name in ("job", *SECTION)] == ["no", *[skip_code or ""] * len(SECTION)]
