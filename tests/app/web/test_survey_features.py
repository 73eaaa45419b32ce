import polars as pl
from playwright.sync_api import expect

from editrules import Options
from tests import panel
from tests.api import labour_survey
from tests.app.web.helpers import assert_accessible_and_escaped, get_field_row
from tests.batches import RULES, build_batch


def build_upload(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


def fill_form(page, table, rules, json_options='{"effort": 0.2}'):
    page.get_by_label("Data file").set_input_files(build_upload("batch.csv", table.write_csv()))
    page.get_by_label("Rules, one on each line").fill(rules)
    for summary in page.locator("#options-section details:not([open]) summary").element_handles():
        summary.click()
    page.get_by_label("Any other options").fill(json_options)


def start_job(page, service):
    page.get_by_role("button", name="Start the job").click()
    expect(page.get_by_role("link", name="Start the review")).to_be_visible()
    return service.client.job(page.url.rpartition("/")[2])


def test_repeated_survey_with_patterns_and_known_totals(service, open_page):
    first, second, third, truth = panel.simulate_panel(4, count=120)
    earlier = service.run_job(third.write_csv(), panel.RULES, options=Options(method="minimum-change"))
    largest_id = truth["a"].arg_max()
    batch = panel.update_records(truth, range(10, 22), a=pl.col("a") * 12)
    batch = panel.update_records(batch, [largest_id], total=pl.col("total") * 1000)
    batch = panel.blank_records(panel.update_records(batch, [5], staff=-pl.col("staff")), [1, 2])

    page = open_page(service.key, "#/new")
    fill_form(page, batch, panel.RULES)
    page.get_by_label("Or add an earlier job").select_option(earlier.id)
    periods = [build_upload("m10.csv", second.write_csv()), build_upload("m9.csv", first.write_csv())]
    page.get_by_label("Add files of earlier periods").set_input_files(periods)
    for name in "m9.csv", "m10.csv":
        page.get_by_role("button", name=f"Move earlier: {name}").click()
    expect(page.locator(".periods li")).to_contain_text(["3 periods beforem9", "m10", earlier.id[:8]])
    page.get_by_label("Declared patterns").fill("a = true * 12\n")
    page.get_by_label("Rejected patterns").fill("b\nstaff")
    page.get_by_label("Open a file of corrections").set_input_files(
        build_upload("c.R", "if (staff < 0) staff <- -staff")
    )
    page.get_by_label("Known totals").set_input_files(build_upload("t.csv", f"field,total\na,{truth['a'].sum()}"))
    expect(page.get_by_label("Correction rules")).to_have_value("if (staff < 0) staff <- -staff")
    expect(page.get_by_text("with no conflict. Of 120")).to_be_visible()
    assert_accessible_and_escaped(page)

    job = start_job(page, service)
    assert (job.options["patterns"], job.options["rejected_patterns"]) == (["a = true * 12"], ["b", "staff"])
    assert service.http.get(f"/v1/jobs/{job.id}/inputs/previous_3").text == first.write_csv()
    expect(page.get_by_role("region", name="Table: Systematic errors")).to_contain_text("a = true * 12Declared")
    expect(page.get_by_text("3 earlier periods: 120 records matched")).to_be_visible()
    expect(page.get_by_text("meet 1 total")).to_be_visible()
    assert_accessible_and_escaped(page)
    page.get_by_role("region", name="Table: Largest changes").get_by_role("button").first.click()
    expect(page.locator("#record-name")).to_have_text(f"Record {largest_id}")
    expect(get_field_row(page, "staff").locator("[data-label='Last period']")).to_have_text(
        str(third["staff"][largest_id])
    )
    page.go_back()
    page.get_by_role("button", name="Show the nonrespondents").click()
    expect(page.get_by_text("Records 1 to 2 of 2")).to_be_visible()
    assert sorted(page.get_by_role("rowheader").all_inner_texts()) == ["1", "2"]

    page.get_by_role("link", name="New job").click()
    expect(page.get_by_label("Declared patterns")).to_be_visible()  # A draft that would apply is never collapsed.


def test_questionnaire_with_routing_and_field_types(service, open_page):
    _, batch = labour_survey.build_report(skip_code="-8", record_count=150)
    batch = batch.with_columns(dues=pl.when(pl.col("job") == "yes").then(pl.col("age") * 3 + pl.col("id") % 17))
    page = open_page(service.key, "#/new")
    fill_form(page, batch, labour_survey.RULES + "dues >= 0")
    page.get_by_label("Code for not applicable").fill("-8")
    expect(page.get_by_text("with no conflict. Of 150")).to_be_visible()
    page.get_by_text("Types of 9 fields").click()
    expect(get_field_row(page, "mood")).to_contain_text("Ordinalbad < poor < fair < good < greatapplies if job")

    start_job(page, service)
    expect(page.get_by_role("region", name="Suggested routing rules")).to_contain_text("applies dues if")
    record_number = batch.filter(job="no", hours="-8")["id"][0] + 1
    page.goto(f"{page.url}/review/{record_number}")
    expect(get_field_row(page, "hours").locator("[data-label=Reported]")).to_have_text("not applicable")


def test_failed_job_is_retried(service, open_page):
    totals = "field,total\na,1\n"  # It is found to be out of reach only after sampling.
    parts = {"data": build_batch(), "rules": RULES, "totals": totals, "options": {"method": "minimum-change"}}
    job = service.client.wait(service.http.post("/v1/jobs", json=parts).raise_for_status().json()["id"])
    page = open_page(service.key, f"#/jobs/{job.id}")
    expect(page.locator(".badge")).to_have_text("Failed")
    with page.expect_response("**/retry") as retried:
        page.get_by_role("button", name="Retry").click()
    assert retried.value.ok
    assert service.client.wait(job.id).attempt == job.attempt + 1
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
