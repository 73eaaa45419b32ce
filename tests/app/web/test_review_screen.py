"""Tests share one job, and each works on records of its own. In `build_batch()`, every seventh total is tenfold."""

import re

import pytest
from playwright.sync_api import expect

from tests.app.web.helpers import assert_accessible_and_escaped, get_field_row, press_keys
from tests.batches import RULES, build_batch
from tests.review_client import ReviewClient, create_key, get_cell_attributes
from tests.review_typing import run_typing_trial, sign_in, start_second_api
from tests.servers import ServiceUnderTest, wait_until


@pytest.fixture(scope="module")
def client(service):
    return ReviewClient(service, service.run_job(build_batch(100), RULES).id, create_key(service, name="Desk 2"))


@pytest.fixture(scope="module")
def clerk_key(service):
    return create_key(service, name="Desk 1")


@pytest.fixture
def open_record(open_page, client, clerk_key):
    def open_review_page(record, **keywords):
        page = open_page(clerk_key, f"#/jobs/{client.job_id}/review/{record}", **keywords)
        expect(get_field_row(page, "total")).to_be_focused()
        return page

    return open_review_page


def wait_until_idle(page):
    expect(page.locator(".workspace")).not_to_have_attribute("aria-busy", "true")


def get_decisions(client, record):
    decisions = get_cell_attributes(client.get_record(record), "decision")
    return {field: (decision["action"], decision["value"]) for field, decision in decisions.items() if decision}


def test_two_clerks_type_ahead_on_postgresql_with_two_api_processes(chromium, postgres, tmp_path):
    with (
        ServiceUnderTest(tmp_path, database_url=postgres.create_database()) as service,
        start_second_api(service) as port,
    ):
        saved, typed = run_typing_trial(chromium, service, [service.http.base_url.port, port], 2, 3)
    assert saved == typed and len(typed) == 18


def test_slow_link_keeps_each_key_on_its_field(open_record, client, slow_url):
    page = open_record(8, url=slow_url)
    press_keys(page, "ArrowUp", "ArrowUp", "k", "ArrowDown", "k")
    wait_until_idle(page)
    assert get_decisions(client, 8) == {"a": ("keep", "179"), "b": ("keep", "67")}

    # The first value is rejected while the second is being typed, and the approval is already buffered.
    press_keys(page, "ArrowUp", "-", "5", "Enter", "ArrowDown", *"1146", "Enter", "Shift+Enter", *"77", "Enter")
    expect(page.locator(".discarded-keys")).to_contain_text("77 Enter")
    expect(get_field_row(page, "a")).to_contain_text("Not saved: -5")
    press_keys(page, "9", "Enter")
    assert get_decisions(client, 8) == {"a": ("keep", "179"), "b": ("set", "1146")}
    assert_accessible_and_escaped(page)
    press_keys(page, "Escape", "5", "Enter")
    wait_until_idle(page)
    assert get_decisions(client, 8) == {"a": ("set", "5"), "b": ("set", "1146")}


def test_input_is_saved_or_confirmed_when_leaving(open_record, client):
    page = open_record(15)
    press_keys(page, "c", *"Rang", "Enter", *"777")
    get_field_row(page, "a").get_by_role("rowheader").click()
    wait_until_idle(page)
    page.reload()
    expect(page.locator(".history")).to_contain_text(re.compile("total → 777.*Rang"))

    page.get_by_label("Comment").fill("Draft")
    with page.expect_event("dialog") as warning:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.evaluate("setTimeout(() => location.reload())")
    assert warning.value.type == "beforeunload"
    get_field_row(page, "b").get_by_role("rowheader").click()
    press_keys(page, "-", "1")
    page.get_by_role("link", name="Summary").click()
    page.get_by_role("dialog", name="Leave without saving?").get_by_role("button", name="Go back").click()
    expect(page).to_have_url(re.compile("review/15$"))
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("link", name="Summary").click()
    expect(page.get_by_role("heading", name="Files")).to_be_visible()
    assert client.get_record(15)["history"][-1]["comment"] == "Draft"


def test_colleague_is_named_before_conflict_and_undo(open_record, client):
    page = open_record(1)
    client.decide_record(1, total=150)
    page.keyboard.press("a")
    expect(page.get_by_role("alert").get_by_text("changed by Desk 2")).to_be_visible()
    expect(get_field_row(page, "total")).to_contain_text("Set by Desk 2")
    page.keyboard.press("u")
    dialog = page.get_by_role("dialog", name="Undo a decision by Desk 2?")
    dialog.get_by_role("button", name="Go back").click()
    wait_until_idle(page)
    assert get_decisions(client, 1) == {"total": ("set", "150")}
    page.keyboard.press("u")
    dialog.get_by_role("button", name="Undo it").click()
    expect(get_field_row(page, "total")).to_contain_text("10 times too large")
    wait_until_idle(page)

    page.keyboard.type("e1")
    expect(get_field_row(page, "total")).to_contain_text(re.compile("140.*Set by Desk 1"))
    page.keyboard.press("u")
    expect(get_field_row(page, "total")).to_contain_text("10 times too large")

    page.keyboard.press("t")
    page.get_by_role("button", name="Approve and go on").click()
    expect(page.get_by_role("alert").get_by_text("Save or cancel")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("Comment").fill("No answer")
    page.get_by_role("button", name="Skip").click()
    expect(page.get_by_role("heading", name="Record r0")).to_be_hidden()
    record = client.get_record(1)
    assert (record["history"][-1]["comment"], record["reviewed"], record["can_undo"]) == ("No answer", False, False)


def test_undo_returns_to_mistaken_approval(open_record, client):
    page = open_record(22)
    press_keys(page, "k", "a", "Shift+Enter", "u")
    wait_until_idle(page)
    expect(page.locator("#record-name")).to_have_text("Record r21")
    assert get_decisions(client, 22) == {"total": ("accept", "228")}
    for section in ".rules", ".explanations", ".history":
        expect(page.locator(section)).to_be_in_viewport(ratio=1)


def test_lost_response_is_saved_once(open_record, client):
    page = open_record(29)
    page.route("**/decisions", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.press("k")
    expect(get_field_row(page, "total")).to_contain_text("Kept by Desk 1")
    expect(page.locator(".record .alerts")).to_be_empty()
    assert client.get_record(29)["version"] == 1


def test_pending_decision_survives_expired_session(open_record, client, clerk_key):
    page = open_record(36)
    page.context.clear_cookies()
    press_keys(page, *"555", "Enter")
    expect(page.get_by_text("The sign-in of Desk 1")).to_be_visible()
    sign_in(page, clerk_key)
    wait_until(lambda: get_decisions(client, 36) == {"total": ("set", "555")})


def test_rerun_by_colleague_is_noticed_at_next_save(service, open_record, client):
    page = open_record(43)
    client.decide_record(50, approve=True)
    ReviewClient(service, client.job_id).post("reruns").raise_for_status()
    page.keyboard.press("a")
    expect(page.get_by_role("alert").get_by_text("A later run was made")).to_be_in_viewport()


def test_explanation_repairs_error_that_passes_rules(service, open_page, clerk_key):
    job = service.run_job(build_batch(200).replace("r0,100,40,1400", "r0,100000,40000,140000"), RULES)
    page = open_page(clerk_key, f"#/jobs/{job.id}")
    expect(page.get_by_text("Records that could move a total: r0")).to_be_visible()
    page.get_by_role("link", name="Start the review").click()
    expect(page.get_by_text("probably wrong, but left as reported")).to_be_visible()
    expect(get_field_row(page, "total")).to_contain_text("perhaps 140")
    assert_accessible_and_escaped(page)
    page.keyboard.type("e1")
    expect(get_field_row(page, "total")).to_contain_text("Set by Desk 1")
    expect(page.locator(".review-progress")).to_contain_text("Ask someone who may submit jobs for a new run")
