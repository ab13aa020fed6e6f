import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="module")
def tabs(browser):
    return browser.new_context(viewport={"width": 1280, "height": 860})


@pytest.fixture
def page(tabs):
    """A tab that fails the test if a script in it fails."""
    errors = []
    with tabs.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
