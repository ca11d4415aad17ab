import shutil
from contextlib import contextmanager
from pathlib import Path

import firefox as stock_firefox
import pytest

QUIET = (Path(__file__).parents[1] / "chromium.flags").read_text().split()
LAPTOP = {"width": 1366, "height": 768}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    pytest.importorskip("websockets")
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no Firefox on the PATH")
    with stock_firefox.launch(program, tmp_path_factory.mktemp("firefox")) as launched:
        yield launched


@contextmanager
def watched_page(browser, *, offline):
    """A laptop's window. Any error, or any request that leaves the machine, fails the test."""
    context = browser.new_context(viewport=LAPTOP, offline=offline)
    page = context.new_page()
    page.faults = []
    page.on("console", lambda m: m.type in ("error", "warning") and page.faults.append(m.text))
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    local = ("file:///", "data:", "blob:", *["http://127.0.0.1:"] * (not offline))
    page.on("request", lambda r: r.url.startswith(local) or page.faults.append(r.url))
    yield page
    context.close()
    assert page.faults == []


@pytest.fixture
def page(browser):
    with watched_page(browser, offline=True) as page:
        yield page


@pytest.fixture
def online(browser):
    """A page that may reach a server of the test's own."""
    with watched_page(browser, offline=False) as page:
        yield page


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    """Such a page in each browser. Use only the methods that tests/firefox.py has."""
    if request.param == "chromium":
        yield request.getfixturevalue("online")
        return
    with request.getfixturevalue("firefox").tab(LAPTOP) as tab:
        yield tab
    assert tab.faults == []
