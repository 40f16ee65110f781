"""What tests in several folders share."""

import os

import pytest


def needs(condition: object, reason: str) -> None:
    """Skip the test unless the machine can run it. With DISTLIN_REQUIRE_ALL set, fail instead."""
    if condition:
        return
    if os.environ.get("DISTLIN_REQUIRE_ALL"):
        pytest.fail(
            f"DISTLIN_REQUIRE_ALL is set, and this test cannot run: {reason}", pytrace=False
        )
    pytest.skip(reason)


def called(function, inputs, options):
    """The operation's result. `solve_banded` takes one option before its inputs, as in SciPy."""
    leading = [options["l_and_u"]] if "l_and_u" in options else []
    others = {name: value for name, value in options.items() if name != "l_and_u"}
    return function(*leading, *inputs, **others)
