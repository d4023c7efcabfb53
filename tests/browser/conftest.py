import pytest
from playwright.sync_api import expect

from tests import browsers

expect.set_options(timeout=60_000)  # a first fit compiles the kernels


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive these tests
def browser():
    if not browsers.CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with browsers.chromium() as running:
        yield running


@pytest.fixture
def complaints():
    """What the page logs as an error. A test that provokes some takes them out."""
    return []


@pytest.fixture
def page(browser, complaints):
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(f"uncaught: {error}"))
        page.on("dialog", lambda dialog: (complaints.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or complaints.append(request.url))
        yield page
    assert not complaints
