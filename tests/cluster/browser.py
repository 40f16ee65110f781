"""A real browser for the `/distlin` page. As a program, it prints how the newest job ended."""

import asyncio
import base64
import io
import json
import shutil
import sys
import threading
from contextlib import contextmanager

import numpy as np
from aiohttp import ClientSession, web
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


@contextmanager
def behind_a_proxy(server, prefix="/user/someone/proxy/8787"):
    """The server's address under a prefix, which is taken off as by JupyterHub's proxy."""

    async def copy(source, sink):
        async for message in source:
            await (sink.send_str if isinstance(message.data, str) else sink.send_bytes)(
                message.data
            )
        await sink.close()

    async def forward(request):
        url, host = server + request.path_qs.removeprefix(prefix), {"Host": request.host}
        async with ClientSession(headers=host) as session:
            if not (asked := request.headers.get("Sec-WebSocket-Protocol")):
                answer = await session.get(url, allow_redirects=False)
                body, kind = await answer.read(), answer.content_type
                return web.Response(body=body, status=answer.status, content_type=kind)
            outer = web.WebSocketResponse(protocols=(protocols := asked.split(", ")))
            await outer.prepare(request)
            inner = await session.ws_connect(url, protocols=protocols)
            await asyncio.gather(copy(outer, inner), copy(inner, outer), return_exceptions=True)
            return outer

    def call(step):
        return asyncio.run_coroutine_threadsafe(step, loop).result()

    application, loop = web.Application(), asyncio.new_event_loop()
    application.router.add_get(prefix + "/{path:.*}", forward)
    (thread := threading.Thread(target=loop.run_forever)).start()
    call((runner := web.AppRunner(application, shutdown_timeout=0.1)).setup())
    call(web.TCPSite(runner, "127.0.0.1", 0).start())
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}{prefix}"
    finally:
        call(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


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
