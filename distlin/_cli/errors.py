"""Turns an exception into one message, in the words of the command line, and an exit status."""

import argparse
import re
from typing import Any, NoReturn

from distlin._core.errors import MatrixError
from distlin._jobs import RefusedError

FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130

# Turns keywords in the library's messages into flags. Whole phrases, so that no path matches.
_PHRASES = {
    r"; use resume to carry its job on, or overwrite to": (
        "; use --resume to carry its job on, or --overwrite to"
    ),
    r", so neither resume nor overwrite will": ", so neither --resume nor --overwrite will",
    r"; use overwrite to replace it$": "; use --overwrite to replace it",
    r"; use update (?=to compute again the blocks that read what has changed)": "; use --update ",
    r"^(cannot .*; .*, or use) overwrite$": r"\1 --overwrite",
    r"; run the job again with (overwrite|update)$": r"; run the job again with --\1",
    r"^store: (resume|update) and overwrite are": r"--\1 and --overwrite are",
    r'resume="unchecked"(?= skips this check;)': "--resume=unchecked",
    r"again with resume, or open it with allow_incomplete=True$": "again with --resume",
    r"blocks \(distlin\.block-size\)": "blocks (--block-size)",
    r" on it first, or pass smaller chunks$": " on it first",
    r" is a group, so name an array;": " is a group, so name an array, as in STORE/NAME;",
    r"^store: chunks is ": "--chunks is ",
    r"( several (statuses|batches), so name one)(?=; it holds )": r"\1 with --name",
    r"^core_axes is ": "--core-axes is ",
    r"^(\w+): engine 'simd' (.*); use 'auto' or 'lapack'$": (
        r"\1: --engine simd \2; use auto or lapack"
    ),
    r"^(\w+): engine 'cuda' (.*); use 'lapack',": r"\1: --engine cuda \2; use lapack,",
    r"(?<=square roots only with )hermitian=True": "--hermitian",
    r"^(open: source|store: target|(info|verify): store|(rechunk|export): \w+) is": "a store is",
}


class UsageError(Exception):
    """The arguments do not make sense together."""


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, where argparse would print the whole usage first."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **keywords
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, MatrixError):
        advice = "Add --on-error nan --resume to carry on, with NaN for such matrices."
        return f"{error.cause} {advice}", FAILED
    message = str(error)
    for pattern, replacement in _PHRASES.items():
        message = re.sub(pattern, replacement, message)
    if isinstance(error, UsageError | RefusedError | ValueError | TypeError):
        return message, BAD_USAGE
    is_ours = type(error).__module__.startswith("distlin.")
    return (message if is_ours else f"{type(error).__name__}: {message}"), FAILED
