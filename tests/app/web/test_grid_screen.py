import pytest
from playwright.sync_api import expect

from editrules import Options
from tests.app.web.helpers import get_field_row, press_keys

LONG_PREFIX = "establishment-" * 6
DATA = "id,size,sector\n" + "".join(
    f"{LONG_PREFIX}{number},{number % 12 + 1},{('Retail', 'Wholesale')[number % 2]}\n" for number in range(160)
)


@pytest.fixture(scope="module")
def job(service):
    return service.run_job(
        DATA, 'size >= 0\nsector in ["Retail", "Wholesale"]', options=Options(method="minimum-change")
    )


def test_grid_keeps_its_page_and_filters(service, open_page, job):
    page = open_page(service.key, f"#/jobs/{job.id}/records")
    expect(page.get_by_text("Records 1 to 50 of 160")).to_be_visible()
    assert page.get_by_role("rowheader").first.evaluate("(cell) => cell.scrollWidth <= cell.clientWidth")
    page.route("**/search", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("Records 51 to 100 of 160")).to_be_visible()

    page.get_by_label("Column", exact=True).select_option("sector")
    page.get_by_label("Value", exact=True).fill("retail")
    expect(page.get_by_text("Records 1 to 50 of 80")).to_be_visible()
    page.reload()
    expect(page.get_by_text("Records 1 to 50 of 80")).to_be_visible()
    expect(page.get_by_label("Value", exact=True)).to_have_value("retail")


def test_code_is_typed_or_chosen(service, open_page, job):
    page = open_page(service.key, f"#/jobs/{job.id}/review/1")
    get_field_row(page, "sector").get_by_role("rowheader").click()
    press_keys(page, "t", *"wholesale", "Enter")
    expect(page.locator(".history")).to_contain_text("sector → Wholesale")
    page.keyboard.press("t")
    page.get_by_role("button", name="Retail", exact=True).click()
    expect(page.locator(".history")).to_contain_text("sector kept at Retail")
    page.get_by_role("link", name="Summary").click()
    expect(page.get_by_text("0 records reviewed.", exact=True)).to_be_visible()  # Minimum change estimates no error.
