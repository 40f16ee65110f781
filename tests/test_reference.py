"""The reference page says what the code does today, about everything that is public."""

import runpy
from pathlib import Path

import dask
import pytest

import distlin as dl

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def page():
    return (DOCS / "reference.md").read_text(encoding="utf-8")


def test_the_page_is_up_to_date(page):
    render = runpy.run_path(str(DOCS / "make_reference.py"))["render"]
    assert page == render(), "run `python docs/make_reference.py`"


def test_the_guide_lists_what_can_be_traced():
    guide = (DOCS / "vectorize.md").read_text(encoding="utf-8")
    assert guide == runpy.run_path(str(DOCS / "make_reference.py"))["render_guide"]()
    assert {"interp", "pad", "percentile", "rfft2", "slogdet"} <= set(guide.split())


def test_nothing_public_is_missing(page):
    functions = [
        name for name in dl.__all__ if name.islower() and name not in ("linalg", "raw_ops")
    ]
    needed = [
        *(f"::: distlin.{name}\n" for name in dl.__all__),
        *(f"| [`{name}(" for name in functions + dl.raw_ops.__all__ + dl.linalg.__all__[1:]),
        *(f"| `{status.name}` | {status.value} |" for status in dl.Status),
        *(f"| `distlin.{key}` |" for key in dask.config.get("distlin")),
    ]
    assert [text for text in needed if text not in page] == []
