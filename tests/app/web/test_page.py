import re

from playwright.sync_api import expect

from tests.app.web.firefox import open_firefox
from tests.app.web.helpers import assert_accessible_and_escaped, download_csv, get_field_row
from tests.batches import RULES, build_batch
from tests.review_client import ReviewClient, create_key
from tests.review_typing import KEY_INTERVAL_SECONDS, build_keystrokes, read_decisions

ID, FIELD, COMMENT = "<img src=x onerror=alert(1)>", "<b>a</b>", "<i>Rang them</i>"
DATA = build_batch().replace("id,a,", f"id,{FIELD},").replace("r0,", f"{ID},")


def test_workflow_from_upload_to_reviewed_download(service, open_page):
    page = open_page(key := create_key(service, "submit", "Desk 7", "pages"))
    uploads = []
    page.on("request", lambda request: request.url.endswith("/uploads") and uploads.append(request))
    page.get_by_role("link", name="New job").first.click()
    dropped = page.evaluate_handle(
        "(text) => { const drag = new DataTransfer(); drag.items.add(new File([text], '<i>firms.csv')); return drag }",
        DATA,
    )
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
    rules = page.get_by_label("Rules, one on each line")
    rules.fill("b >= 0\ntotl >= b")
    expect(page.locator(".rule-errors")).to_contain_text(re.compile("Line 2.*Did you mean 'total'"))
    rules.fill("b >= 2\nb <= 1")
    expect(page.get_by_text("The rules are in conflict")).to_be_visible()
    expect(page.locator(".gutter")).to_have_text("✕ 1 ✕ 2")
    rules.fill(f"sum: total == `{FIELD}` + b\n`{FIELD}` >= 0\nb >= 0")
    expect(page.get_by_text("25 pass, 5 fail")).to_be_visible()
    assert len(uploads) == 1
    assert_accessible_and_escaped(page)

    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_role("link", name="Start the review")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("<i>firms.csv")
    first_run = page.url
    assert_accessible_and_escaped(page)

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open the report").click()
    expect(opened.value.get_by_role("heading").first).to_be_visible()
    assert (
        service.http.get(opened.value.url, headers={"Authorization": f"Bearer {key}"})
        .headers["content-security-policy"]
        .startswith("sandbox;")
    )

    page.get_by_role("link", name="Records", exact=True).click()
    page.get_by_label("Failed rule").select_option("sum")
    expect(page.get_by_text("Records 1 to 5 of 5")).to_be_visible()
    page.get_by_role("button", name="id", exact=True).click()
    expect(page.get_by_role("rowheader")).to_have_text(["r7", "r14", "r21", "r28", ID])
    assert_accessible_and_escaped(page)

    page.get_by_role("link", name=ID).click()
    expect(get_field_row(page, "total")).to_be_focused()
    expect(get_field_row(page, "total")).to_contain_text("10 times too large")
    for key in ("c", *COMMENT, "Enter", "k"):
        page.keyboard.press(key)
    expect(get_field_row(page, "total")).to_contain_text("Kept by Desk 7")
    expect(page.locator(".history")).to_contain_text(COMMENT)
    for key in ("ArrowUp", "-", "1", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("alert").get_by_text("b >= 0")).to_be_visible()
    expect(page.get_by_label("New value for b")).to_have_value("-1")
    page.get_by_label("New value for b").fill("400")
    page.keyboard.press("Enter")
    expect(get_field_row(page, FIELD)).to_contain_text("1000")
    assert_accessible_and_escaped(page)
    page.keyboard.press("Shift+Enter")
    expect(page.get_by_role("heading", name=re.compile(r"Record r\d+"))).to_be_visible()
    expect(page.locator(".review-progress")).to_contain_text("1 reviewed")

    page.get_by_role("link", name="Summary").click()
    page.get_by_role("button", name="Run again with the decisions").click()
    expect(page.get_by_text("This run has the decisions made on")).to_be_visible()
    reviewed = download_csv(page, "edited.csv")[0]
    assert [reviewed[name] for name in ("id", FIELD, "b", "total")] == [ID, "1000", "400", "1400"]
    assert download_csv(page, "decisions.csv")[0]["comment"] == COMMENT
    page.goto(first_run)
    expect(page.get_by_text("Later runs")).to_be_visible()
    assert download_csv(page, "edited.csv")[0]["total"] == "140"

    page.get_by_role("button", name="Delete job").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("rowheader")).to_have_count(1)
    assert_accessible_and_escaped(page)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Your key")).to_be_focused()
    assert_accessible_and_escaped(page)
    assert page.context.cookies() == []


def test_submit_browse_and_review_in_firefox(service, slow_url, require_program, tmp_path):
    (tmp_path / "firms.csv").write_text(build_batch())
    with open_firefox(require_program("firefox-esr"), tmp_path) as firefox:
        firefox.send_command("Navigate", url=f"{slow_url}/#/new")
        firefox.fill_input("//input[@type='password']", create_key(service, "submit", "Desk 3"))
        firefox.click_element("//button[.='Sign in']")
        firefox.fill_input("//input[@id='data']", str(tmp_path / "firms.csv"))
        firefox.fill_input("//textarea[@id='rules']", RULES)
        firefox.find_element("//*[contains(text(), '25 pass, 5 fail')]")
        firefox.click_element("//button[.='Start the job']")
        firefox.click_element("//a[.='Records']")
        firefox.click_element("//option[@value='sum']")
        firefox.find_element("//*[.='Records 1 to 5 of 5']")
        client = ReviewClient(service, firefox.send_command("GetCurrentURL").split("/")[-2])
        record_ids = client.search_ids(rule="sum", limit=3)
        keys, expected = build_keystrokes(record_ids[:2], "Desk 3")
        firefox.click_element("//a[.='Review']")
        firefox.find_element(f"//h2[.='Record {record_ids[0]}']")
        firefox.press_keys(keys, KEY_INTERVAL_SECONDS)
        firefox.find_element(f"//h2[.='Record {record_ids[2]}']")
    assert read_decisions(client) == expected


def test_page_forbids_inline_code(service):
    policy = service.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert service.http.get("/static/%2e%2e/routes.py").status_code == 404
