"""The built site, in a real browser."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.cluster.browser import CHROMIUM, browser_page
from tests.storage.servers import serving, static_files
from tests.support import needs


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    needs(CHROMIUM and find_spec("mkdocs"), "the site needs Chromium and the extra docs")
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "-q", "-d", folder]
    subprocess.run(build, cwd=Path(__file__).parents[1], check=True)
    with serving(static_files(folder)) as server, browser_page() as page:
        yield page, f"http://{server.address}"


@pytest.mark.parametrize(
    ("words", "place"),
    [
        ("--resume", "command-line/"),
        ("dl.regress", "#distlin.regress"),
        ("regression", "#a-regression-for-each-series"),
        ("first job", "tutorial/"),
    ],
)
def test_the_first_result_of_a_search(site, words, place):
    page, url = site
    page.goto(f"{url}/index.html")
    page.locator("input[name=query]").click()
    expect(page.locator(".md-search-result__meta")).to_contain_text("Type to start")
    page.keyboard.type(words)
    first = page.locator(".md-search-result__item").first
    expect(first.locator(f"> a[href*='{place}']").first).to_be_visible()


def test_the_entries_of_the_reference(site):
    page, url = site
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(f"{url}/reference/index.html")
    widths = page.locator(".doc-signature code").evaluate_all(
        "all => all.map(code => code.scrollWidth - code.clientWidth)"
    )
    assert max(widths) <= 1
    expect(page.get_by_role("heading", name="StoreReport")).to_have_count(1)
    page.locator(".doc-object:has([id='distlin.inv']) + p a").click()
    expect(page.get_by_role("cell", name="where=None")).to_be_in_viewport()


def test_it_follows_light_and_dark(site):
    page, url = site
    page.goto(f"{url}/index.html")
    for system, scheme in (("dark", "slate"), ("light", "default")):
        page.emulate_media(color_scheme=system)
        expect(page.locator("body")).to_have_attribute("data-md-color-scheme", scheme)
