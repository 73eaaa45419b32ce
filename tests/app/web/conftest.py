from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from tests.review_typing import ROUND_TRIP_SECONDS, VIEWPORT, WAIT_MILLISECONDS, open_chromium, sign_in
from tests.slow_link import open_slow_link

EXPECTED_CONSOLE_ERRORS = (*(f"status of {status}" for status in (401, 404, 409, 422, 503)), "net::ERR_FAILED")


@pytest.fixture(scope="module")
def chromium(require_program):
    with open_chromium(require_program("chromium")) as browser:
        yield browser


@pytest.fixture(scope="module")
def slow_url(service):
    with open_slow_link([service.http.base_url.port], ROUND_TRIP_SECONDS) as url:
        yield url


@pytest.fixture
def open_page(chromium, service):
    """Opens a signed-in page. Afterwards, asserts no script error, policy violation or request to another host."""
    errors = []

    def record_console_error(message):
        if message.type in ("error", "warning") and not any(text in message.text for text in EXPECTED_CONSOLE_ERRORS):
            errors.append(message.text)

    def create_page(key, fragment="", url=service.url):
        context = stack.enter_context(closing(chromium.new_context(viewport=VIEWPORT)))
        context.set_default_timeout(WAIT_MILLISECONDS)
        context.on("console", record_console_error)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        context.on("request", lambda sent: urlsplit(sent.url).netloc == urlsplit(url).netloc or errors.append(sent.url))
        context.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
        )
        page = context.new_page()
        page.goto(f"{url}/{fragment}")
        sign_in(page, key)
        return page

    with ExitStack() as stack:
        yield create_page
    assert errors == []
