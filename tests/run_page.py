"""Runs the snippets of one Markdown page in the current folder: `python run_page.py PAGE`.

`python` blocks share one namespace. In `console` blocks, each `$ ` line is a shell command, which
must succeed, unless the output shown under it holds an error message: then it must fail. Other
blocks are not run, so `sh` is for commands that install things or need other machines.
"""

import os
import re
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

FENCE = re.compile(r"^( *)(`{3,})(\w*)[^\n]*\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
ERROR = re.compile(r"^(distlin[\w ]*: )?error: ", re.MULTILINE | re.IGNORECASE)


def snippets(page):
    """The language, the number of lines before it, and the text of each block that is run."""
    text = page.read_text(encoding="utf-8")
    return [
        (match[3], text.count("\n", 0, match.start(4)), textwrap.dedent(match[4]))
        for match in FENCE.finditer(text)
        if match[3] in ("python", "console")
    ]


def run_command(command, shown):
    folders = [os.path.dirname(sys.executable), sysconfig.get_path("scripts"), os.environ["PATH"]]
    print(f"$ {command}", flush=True)
    done = subprocess.run(command, shell=True, env=os.environ | {"PATH": os.pathsep.join(folders)})
    if bool(done.returncode) != bool(ERROR.search(shown)):
        sys.exit(f"`{command}` ended with status {done.returncode}, unlike what the page shows")


def run_page(page):
    sys.path[0] = os.getcwd()  # as in a reader's interpreter
    namespace = {"__name__": "__main__"}
    for language, offset, text in snippets(page):
        if language == "python":
            # The padding makes a traceback point at the page's own lines.
            exec(compile("\n" * offset + text, page, "exec"), namespace)
        else:
            for command, shown in COMMAND.findall(text):
                run_command(command, shown)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
