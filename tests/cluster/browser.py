"""A real browser for the `/distlin` page. As a program, it prints how the newest job ended."""

import base64
import io
import json
import shutil
import sys
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.cluster.harness import PATIENCE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def browser_page():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        opened, errors = browser.new_page(), []
        opened.set_default_timeout(PATIENCE * 1000)
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        browser.close()
    assert not errors


def map_of(row):
    """The map's cells: "." is to do, "o" is done, "x" has failures, and " " is past the end."""
    content = base64.b64decode(row.locator(".map img").get_attribute("src").partition(",")[2])
    red, _, blue, alpha = np.moveaxis(np.asarray(Image.open(io.BytesIO(content))), -1, 0)
    cells = np.select([alpha == 0, red == blue, red < blue], [" ", ".", "o"], "x")
    return ["".join(line) for line in cells]


if __name__ == "__main__":
    with browser_page() as page:
        page.goto(sys.argv[1])
        expect(page.locator("#jobs")).not_to_be_empty()
        print("watching", flush=True)
        newest = page.locator("tr.job", has_text=sys.argv[2]).first
        expect(newest.locator(".state")).to_have_text("finished")
        cells = {name: newest.locator(f".{name}").inner_text() for name in ("failures", "first")}
        print(json.dumps({**cells, "map": map_of(newest), "page": page.content()}))
