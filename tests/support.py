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
