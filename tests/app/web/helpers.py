import csv

from axe_playwright_python.sync_playwright import Axe


def assert_accessible_and_escaped(page):
    """Assert that axe-core finds no violation, and that no element was created from users' text."""
    violations = Axe().run(page).response["violations"]
    assert not violations, [(violation["id"], violation["nodes"][0]["html"]) for violation in violations]
    assert page.locator("img, b, i").count() == 0


def download_csv(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return list(csv.DictReader(started.value.path().read_text().splitlines()))


def get_field_row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("rowheader", name=name, exact=True))


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
