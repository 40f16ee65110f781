"""The snippets of the README and the docs run. `run_page.py` says which, and how."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import run_page

ROOT = Path(__file__).parents[1]
PAGES = list(filter(run_page.snippets, [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]))


def run(page, folder):
    return subprocess.run(
        [sys.executable, run_page.__file__, page],
        cwd=folder,
        env=os.environ | {"PYTHONWARNINGS": "error", "MPLBACKEND": "agg"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stdout


def test_blocks_run_in_order_and_share_their_folder_and_names(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nword = 'one'\n```\n"
        "```sh\nexit 1\n```\n"
        "```console\n$ echo two \\\n  > file\n$ exit 2\ndistlin: error: as shown\n```\n"
        "- In a list:\n\n    ```python\n    print(word, open('file').read())\n    ```\n"
    )
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stdout
    assert "one two" in done.stdout


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("python\n1 / 0", 'page.md", line 2'),
        ("python\nimport warnings\nwarnings.warn('careful')", "UserWarning: careful"),
        ("console\n$ python -c \"import warnings; warnings.warn('careful')\"", "status 1"),
        ("console\n$ true\ndistlin: error: but there is none", "status 0"),
    ],
)
def test_a_faulty_snippet_fails(block, message, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    done = run(page, tmp_path)
    assert done.returncode != 0
    assert message in done.stdout
