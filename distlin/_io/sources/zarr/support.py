"""Tells a sound Zarr array that distlin cannot read from one whose metadata is broken."""

import json
from collections.abc import Iterator
from typing import Any

import numcodecs
from zarr.dtype import data_type_registry
from zarr.registry import get_codec_class

from distlin._io.codecs import Json
from distlin._io.errors import UnsupportedError
from distlin._io.nodes import ZarrNode

_CONVERT = "which distlin does not read; convert the store"
_IN_BLOSC = numcodecs.blosc.list_compressors()


def check_supported(array: ZarrNode) -> None:
    if lack := next(_lacks(array.document), None):
        raise UnsupportedError(f"the metadata of {array.objects.name} names {lack}")


def extension_name(entry: Any) -> Any:
    """Zarr gives a codec, a grid or a data type as a name, or as an object that has one."""
    return entry.get("id", entry.get("name")) if isinstance(entry, dict) else entry


def _lacks(document: Json) -> Iterator[str]:
    for key, known in (("chunk_grid", ["regular"]), ("chunk_key_encoding", ["default", "v2"])):
        if isinstance(name := extension_name(document.get(key)), str) and name not in known:
            yield f"the {key.replace('_', ' ')} {name!r:.60}, {_CONVERT}"
    if document.get("storage_transformers"):
        yield f"a storage transformer, {_CONVERT}"
    zarr_format = document.get("zarr_format", 3)
    dtype = document.get("data_type" if zarr_format == 3 else "dtype")
    if isinstance(name := extension_name(dtype), str) and not _is_known_type(dtype, zarr_format):
        yield f"the data type {name!r:.60}, {_CONVERT}"
    codecs = [document.get(key) for key in ("codecs", "compressor", "filters")]
    if "pickle" in json.dumps(codecs):  # at any depth, since a codec may wrap others
        yield "the pickle codec, which could run code; write the store again without it"
    for name, settings in _codecs(codecs):
        if not _is_installed(name, zarr_format):
            yield f"the codec {name!r:.60}, which is not installed; install its package"
        elif name.endswith("blosc") and (inner := settings.get("cname", "lz4")) not in _IN_BLOSC:
            yield f"the Blosc compressor {inner!r:.60}, {_CONVERT}"


def _codecs(entries: Any) -> Iterator[tuple[str, Json]]:
    """The name and the settings of each codec, those inside shards included."""
    if isinstance(entries, list):
        for entry in entries:
            yield from _codecs(entry)
    elif isinstance(name := extension_name(entries), str):
        settings = entries.get("configuration", entries) if isinstance(entries, dict) else {}
        settings = settings if isinstance(settings, dict) else {}
        yield name, settings
        yield from _codecs([settings.get("codecs"), settings.get("index_codecs")])


def _is_installed(codec: str, zarr_format: int) -> bool:
    if zarr_format == 3:
        try:
            get_codec_class(codec)
        except (KeyError, ValueError):  # It depends on the version of zarr-python.
            return False
        if not codec.startswith("numcodecs."):  # Such a class wraps one that may be absent.
            return True
    name = codec.removeprefix("numcodecs.")
    return name in numcodecs.registry.codec_registry or name in numcodecs.registry.entries


def _is_known_type(dtype: Any, zarr_format: Any) -> bool:
    if dtype == "|O":  # Its filters say what the objects are.
        return True
    entry = dtype if zarr_format == 3 else {"name": dtype, "object_codec_id": None}
    try:
        data_type_registry.match_json(entry, zarr_format=zarr_format)
    except (ValueError, TypeError):
        return False
    return True
