from playwright.sync_api import expect

from editrules import Options
from tests.app.web.helpers import assert_accessible_and_escaped
from tests.batches import build_census


def test_review_screen_shows_the_household_and_opens_its_members(open_page, service):
    job = service.run_job(*build_census(), options=Options(household="household", effort=0.3))
    page = open_page(service.key, f"#/jobs/{job.id}/review/3")
    members = page.get_by_role("region", name="household 0")
    expect(members.locator("tbody tr")).to_have_count(3)
    expect(members.locator("[aria-current=true]")).to_contain_text("was 72")
    assert_accessible_and_escaped(page)
    members.get_by_role("button", name="9000").click()
    expect(page.locator("#record-name")).to_have_text("Record 9000")
