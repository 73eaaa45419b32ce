"""A grouped batch through the service: the review of a household, and its rerun."""

import csv

import pytest

from editrules import Options
from tests.batches import CENSUS_HOUSEHOLD, build_census
from tests.review_client import ReviewClient, get_cell_attributes


@pytest.fixture(scope="module")
def clerk(service):
    return ReviewClient(
        service, service.run_job(*build_census(), options=Options(household="household", effort=0.3)).id
    )


def get_member_values(clerk, record, field):
    index = [column["name"] for column in clerk.get("review").json()["layout"]["columns"]].index(field)
    return [member["values"][index] for member in record["group"]["members"]]


def test_decision_on_one_member_moves_the_proposals_of_the_others(service, clerk):
    child = clerk.get_record(3)
    assert [member["record"] for member in child["group"]["members"]] == [1, 2, 3]
    assert get_member_values(clerk, child, "age")[:2] == [str(age) for _, age in CENSUS_HOUSEHOLD[:2]]
    assert get_cell_attributes(child, "changed")["age"]

    child = clerk.decide_record(3, age="keep", relation="keep")
    head = get_cell_attributes(clerk.get_record(1), "proposed")
    assert (head["relation"], head["age"]) != ("head", str(CENSUS_HOUSEHOLD[0][1]))
    assert get_member_values(clerk, child, "age")[0] == head["age"]

    refusal = clerk.post_decisions(1, age="keep", relation="keep")
    assert refusal.status_code == 422
    assert "child_age" in refusal.json()["detail"]

    clerk.undo_revision(3).raise_for_status()
    assert not any(get_cell_attributes(clerk.get_record(1), "changed").values())

    clerk.decide_record(3, age=7, tenure="rented")
    assert get_member_values(clerk, clerk.get_record(2), "tenure") == ["rented"] * 3
    clerk.decide_record(1, approve=True)
    rerun = ReviewClient(service, service.client.wait(clerk.post("reruns").raise_for_status().json()["id"]).id)
    rows = list(csv.DictReader(rerun.get("results/edited.csv").text.splitlines()))[:3]
    assert [(row["age"], row["tenure"]) for row in rows] == [("41", "rented"), ("43", "rented"), ("7", "rented")]
    assert rerun.get_record(2)["resolved"]
