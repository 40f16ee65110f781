"""Compiled code on disk. A missing, damaged or read-only cache only means compiling again."""

import hashlib
import os
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("DISTLIN_CACHE_DIR"):
        return Path(chosen)
    return platformdirs.user_cache_path("distlin")


def load(key: str) -> bytes | None:
    """What was saved under this key, unless it is missing or damaged."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return data if checksum == _checksum(key, data) else None


def save(key: str, data: bytes) -> None:
    """Writes a whole file or none, so that processes can fill the cache side by side."""
    temporary = folder() / f"{uuid.uuid4().hex}.partial"
    with suppress(OSError):
        try:
            temporary.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(_checksum(key, data) + data)
            temporary.replace(_path(key))
        finally:
            temporary.unlink(missing_ok=True)


@cache
def source_digest(package: Path) -> str:
    """Changes with the text of any module in this folder or below it."""
    texts = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join(texts)).hexdigest()


def _path(key: str) -> Path:
    return folder() / hashlib.sha256(key.encode()).hexdigest()[:40]


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
