"""What Windows and NFS do, acted out on a local folder."""

import errno
import os
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._io.places import folder


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(folder, "_PAUSES", (0, 0, 0))


def deny(monkeypatch, name, times):
    """Each file is held open by another program for the first few attempts."""
    real, attempts = getattr(os, name), []

    def denied(path, *arguments, **options):
        attempts.append(path)
        if attempts.count(path) <= times:
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, name, denied)


@pytest.mark.parametrize("name", ["replace", "unlink"])
def test_a_file_that_is_busy_for_a_moment(name, a, monkeypatch):
    dl.store(a, "out.zarr")
    deny(monkeypatch, name, times=2)
    dl.store(-dl.open("a.zarr"), "out.zarr", overwrite=True)
    assert_array_equal(dl.open("out.zarr"), -a)
    assert not list(Path("out.zarr").rglob("*.partial"))


def test_a_file_that_stays_busy(a, monkeypatch):
    deny(monkeypatch, "replace", times=100)
    with pytest.raises(dl.StoreError, match=r"cannot write.*Access is denied"):
        dl.store(a, "out.zarr")


@pytest.mark.parametrize("name", ["link", "replace"])
def test_a_request_that_is_sent_twice_because_its_reply_was_lost(name, a, monkeypatch):
    real = getattr(os, name)
    monkeypatch.setattr(os, name, lambda *paths: [real(*paths), real(*paths)])
    dl.store(dl.open("a.zarr"), "out.zarr")
    assert_array_equal(dl.open("out.zarr"), a)
    with pytest.raises(FileExistsError):
        folder.Folder(str(Path("out.zarr").resolve())).create("zarr.json", b"of another job")
