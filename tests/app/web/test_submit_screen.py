import os
import re

from playwright.sync_api import expect

from tests.batches import RULES, build_batch
from tests.review_client import create_key
from tests.review_typing import sign_in

RULES_LABEL = "Rules, one on each line"


def rewrite_file(path, text):
    modified_time = path.stat().st_mtime + 10 if path.exists() else 1e9
    path.write_text(text)
    os.utime(path, (modified_time, modified_time))


def choose_file(page, label, path, text):
    """A browser fires no event for a path that the input already holds, so the input must be empty beforehand."""
    rewrite_file(path, text)
    expect(page.get_by_label(label)).to_have_value("")
    page.get_by_label(label).set_input_files(path)


def test_files_are_corrected_and_chosen_again(service, open_page, tmp_path):
    page, data, rules = open_page(service.key, "#/new"), tmp_path / "firms.csv", tmp_path / "rules.json"
    header, *lines = build_batch().splitlines()
    batch = "\n".join([f"firm,w,{header}", *(f"f{index},2,{line}" for index, line in enumerate(lines))])
    choose_file(page, "Open a file of rules", rules, '["a >= 1"]')
    choose_file(page, "Data file", data, batch.replace("r1,", "r0,"))
    expect(page.locator("#data-section")).to_contain_text("Duplicate id")
    expect(page.locator("#rules-section")).to_contain_text("1 rule, with no conflict")
    page.get_by_label("Id column").select_option("firm")
    page.get_by_label("Survey weights").select_option("w")
    expect(page.get_by_text("30 pass, 0 fail")).to_be_visible()

    choose_file(page, "Open a file of rules", rules, '["a >= 1000"]')
    expect(page.get_by_text("0 pass, 30 fail")).to_be_visible()
    page.get_by_label(RULES_LABEL).fill(RULES)
    expect(page.get_by_text("25 pass, 5 fail")).to_be_visible()

    choose_file(page, "Data file", data, batch.replace("firm,w,", "unit,weight,"))
    expect(page.locator("#data-section")).to_contain_text("this file lacks: firm, w")
    choose_file(page, "Data file", data, batch.replace(",1400", ",many"))
    expect(page.locator("#data-section")).to_contain_text("column 'total'")
    rewrite_file(data, batch)
    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_role("alert").get_by_text("firms.csv has changed")).to_be_visible()
    choose_file(page, "Data file", data, batch)
    submissions = []
    page.on("request", lambda request: request.url.endswith("/v1/jobs") and submissions.append(request))
    page.get_by_label("Title").press("Enter")
    expect(page.get_by_text("25 pass, 5 fail")).to_be_visible()
    assert not submissions

    page.get_by_role("button", name="Start the job").click()
    with page.expect_download() as started:
        page.get_by_role("link", name="data", exact=True).click()
    assert (started.value.suggested_filename, started.value.path().read_text()) == ("data.csv", batch)
    job = service.client.job(page.url.rpartition("/")[2])
    assert (job.options["id"], job.options["weight"]) == ("firm", "w")

    model = service.client.keep_model(job.id)
    page.get_by_role("link", name="New job").click()
    page.get_by_label(RULES_LABEL).fill("")
    page.get_by_text("The run", exact=True).click()
    page.get_by_label("Stored model").select_option(model.id)
    expect(page.locator("#rules-section")).to_contain_text("edits with the stored model's 3 rules")


def test_draft_and_submission_are_bound_to_the_signed_in_key(service, open_page):
    keys = [create_key(service, "submit", organisation=name) for name in ("north", "south")]
    page = open_page(keys[0], "#/new")
    page.get_by_label(RULES_LABEL).fill(RULES)
    page.reload()
    expect(page.get_by_label(RULES_LABEL)).to_have_value(RULES)
    page.get_by_label("Data file").set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": build_batch().encode()}
    )
    expect(page.get_by_text("25 pass, 5 fail")).to_be_visible()

    other_tab = page.context.new_page()
    other_tab.goto(service.url)
    other_tab.get_by_role("button", name="Sign out").click()
    sign_in(other_tab, keys[1])
    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_text(re.compile("replaced in another tab.*refused"))).to_be_visible()
    sign_in(page, keys[1])
    page.get_by_role("link", name="New job").first.click()
    expect(page.get_by_label(RULES_LABEL)).to_have_value("")
    for key in keys:
        assert service.http.get("/v1/jobs", headers={"Authorization": f"Bearer {key}"}).json()["items"] == []
