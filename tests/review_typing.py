"""Scripted clerks that type at a fixed rate without looking at the page, for the tests and the benchmark."""

import csv
import time
from contextlib import ExitStack, closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.batches import RULES, build_batch
from tests.review_client import ReviewClient, create_key
from tests.servers import COMMAND, TIMEOUT_SECONDS, Process, find_free_port
from tests.slow_link import open_slow_link

KEY_INTERVAL_SECONDS, ROUND_TRIP_SECONDS = 0.05, 0.4
WAIT_MILLISECONDS = TIMEOUT_SECONDS * 1000 // 3  # long enough for a first run, which compiles the sampler
VIEWPORT = {"width": 1280, "height": 800}


@contextmanager
def open_chromium(program):
    expect.set_options(timeout=WAIT_MILLISECONDS)
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=program)) as browser:
        yield browser


def sign_in(page, key):
    page.get_by_label("Your key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


@contextmanager
def start_second_api(service):
    """Yield the port of another API process on the same database and storage."""
    port = find_free_port()
    process = Process(
        [COMMAND, "serve", "--port", port], service.directory / "api-2.log", port, env=service.environment
    )
    try:
        yield port
    finally:
        process.kill()


def build_keystrokes(record_ids, clerk_name):
    """Return the keys that review these records, and the expected (value, author, comment) by id and field."""
    keys, expected = [], {}
    for record_id in record_ids:
        number = int(record_id[1:])
        a, b, comment = 4337 + number, 1146 + 7 * number, f"ok {number}" * (number % 3 == 0)
        keys += ["ArrowUp", "ArrowUp", *str(a), "Enter", "ArrowDown"]
        if number % 2:
            b = 40 + number * 11 % 50  # as reported
            keys += ["k"]
        else:
            keys += [*str(b), "Enter"]
        keys += [*(["c", *comment, "Enter"] if comment else []), "Shift+Enter"]
        for field, value in ("a", a), ("b", b), ("total", a + b):
            expected[record_id, field] = str(value), clerk_name, comment
    return keys, expected


def read_decisions(client):
    rows = csv.DictReader(client.get("decisions.csv").text.splitlines())
    return {(row["id"], row["field"]): (row["value"], row["by"], row["comment"]) for row in rows}


def run_typing_trial(browser, service, ports, clerk_count, record_count):
    """Let each of `clerk_count` clerks review `record_count` records of their own region, all at once.

    Return the contents of decisions.csv and what was typed, both as `build_keystrokes` describes.
    """
    header, *lines = build_batch(clerk_count * (record_count + 1)).splitlines()
    data = "\n".join(
        [f"{header},region", *(f"{line},R{index // (record_count + 1)}" for index, line in enumerate(lines))]
    )
    client = ReviewClient(service, service.run_job(data, RULES).id)
    pages, scripts, expected = [], [], {}
    with ExitStack() as stack:
        url = stack.enter_context(open_slow_link(ports, ROUND_TRIP_SECONDS))
        for index in range(clerk_count):
            name, region = f"Desk {index}", {"column": "region", "test": "is", "value": f"R{index}"}
            record_ids = client.search_ids(where=[region], limit=record_count + 1)
            keys, decisions = build_keystrokes(record_ids[:-1], name)
            context = stack.enter_context(closing(browser.new_context(viewport=VIEWPORT)))
            context.set_default_timeout(WAIT_MILLISECONDS)
            page = context.new_page()
            page.goto(f"{url}/#/jobs/{client.job_id}/records")
            sign_in(page, create_key(service, name=name))
            page.get_by_label("Column", exact=True).select_option("region")
            page.get_by_label("Value", exact=True).fill(region["value"])
            page.get_by_role("link", name="Review", exact=True).click()
            pages.append((page, record_ids))
            scripts.append(keys)
            expected |= decisions
        for page, record_ids in pages:
            expect(page.locator("#record-name")).to_have_text(f"Record {record_ids[0]}")
        start_time = time.monotonic()
        for step in range(max(map(len, scripts))):
            time.sleep(max(start_time + step * KEY_INTERVAL_SECONDS - time.monotonic(), 0))
            for (page, _), keys in zip(pages, scripts, strict=True):
                if step < len(keys):
                    page.keyboard.press(keys[step])
        for page, record_ids in pages:
            expect(page.locator(".workspace")).not_to_have_attribute(
                "aria-busy", "true", timeout=TIMEOUT_SECONDS * 1000
            )
            assert page.locator("#record-name").inner_text() == f"Record {record_ids[-1]}", page.inner_text(".record")
    return read_decisions(client), expected
