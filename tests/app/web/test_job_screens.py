from playwright.sync_api import expect

from editrules import Options
from tests.batches import RULES, build_batch


def test_running_job_is_followed_until_cancelled_or_deleted(service, open_page):
    running, waiting = (service.client.submit(build_batch(3000), RULES, options=Options(effort=100)) for _ in range(2))
    try:
        page = open_page(service.key, f"#/jobs/{running.id}")
        expect(page.get_by_text("Fitting the model")).to_be_visible()
        page.goto(f"{service.url}/#/jobs/{waiting.id}")
        expect(page.get_by_text("Waiting for a free worker")).to_be_visible()
        page.get_by_role("button", name="Delete job").click()
        expect(page.get_by_role("dialog")).to_contain_text(waiting.id[:8])
        page.go_back()
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.go_forward()
        expect(page.get_by_text("Waiting for a free worker")).to_be_visible()
        list_page = page.context.new_page()
        list_page.goto(service.url)
        list_row = list_page.get_by_role("row").filter(has_text=waiting.id[:8])
        expect(list_row).to_contain_text("Waiting")
        service.client.delete(waiting.id)
        expect(page.locator(".badge")).to_have_text("Deleted")
        expect(list_row).to_contain_text("Deleted")

        page.go_back()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("dialog").get_by_role("button", name="Cancel job").click()
        expect(page.locator(".badge")).to_have_text("Cancelled")
        assert service.client.job(running.id).status == "dismissed"
    finally:
        for job in running, waiting:
            service.http.delete(f"/v1/jobs/{job.id}")


def test_double_click_loads_older_jobs_once(service, open_page):
    job = service.run_job(build_batch(), RULES).model_dump(mode="json")
    page = open_page(service.key, "#/new")
    pending_routes = []
    page.route("**/v1/jobs", lambda route: route.fulfill(json={"items": [job], "next": 7}))
    page.route("**/v1/jobs?before=7", lambda route: pending_routes.append(route))
    page.get_by_role("link", name="Jobs", exact=True).click()
    with page.expect_request("**/v1/jobs?before=7"):
        page.get_by_role("button", name="Show older jobs").dblclick(delay=50)
    (route,) = pending_routes
    route.fulfill(json={"items": [job], "next": None})
    expect(page.get_by_role("rowheader")).to_have_count(2)
