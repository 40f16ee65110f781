"""From the `compressors` argument of `store` to an output's codecs."""

import math
from typing import Any

from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

from distlin._core.dtypes import DType
from distlin._io.codecs import BLOSC_MOST_BYTES, Json
from distlin._io.grid import Shape

_BY_NAME = {"blosc": BloscCodec, "gzip": GzipCodec, "zstd": ZstdCodec}
_BLOSC_MOST_ITEM_BYTES = 255


def choose_codecs(compressors: Any, dtype: DType, chunks: Shape, core: Shape) -> tuple[Json, ...]:
    fits_blosc = math.prod(chunks) * dtype.itemsize <= BLOSC_MOST_BYTES
    if is_auto(compressors):
        chosen = [_fast_blosc(dtype, core)] if fits_blosc else []
    else:
        chosen = _given(compressors, dtype)
    if chosen and chosen[0]["name"] == "blosc" and not fits_blosc:
        raise ValueError("store: Blosc needs chunks under 2 GiB; choose other compressors")
    return ({"name": "bytes", "configuration": {"endian": "little"}}, *chosen, {"name": "crc32c"})


def is_auto(compressors: Any) -> bool:
    return isinstance(compressors, str) and compressors == "auto"


def _fast_blosc(dtype: DType, core: Shape) -> Json:
    # Shuffling by whole matrices lines up equal entries, such as the zeros of a triangle.
    matrix = math.prod(core) * dtype.itemsize
    item = matrix if 0 < matrix <= _BLOSC_MOST_ITEM_BYTES else dtype.itemsize
    settings = {"typesize": item, "cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
    return {"name": "blosc", "configuration": settings}


def _given(compressors: Any, dtype: DType) -> list[Json]:
    listed = compressors if isinstance(compressors, list | tuple) else [compressors]
    codecs = [codec for codec in map(_as_codec, listed) if codec is not None]
    if len(codecs) > 1 or not all(isinstance(c, tuple(_BY_NAME.values())) for c in codecs):
        raise ValueError(
            f"store: compressors is {compressors!r}, but needs to be 'auto', None, or one "
            "BloscCodec, GzipCodec or ZstdCodec of zarr.codecs"
        )
    entries = [codec.to_dict() for codec in codecs]
    if entries and entries[0]["name"] == "blosc" and codecs[0].typesize == 1:
        # This is zarr-python's placeholder until it knows the dtype.
        entries[0]["configuration"]["typesize"] = dtype.itemsize
    return entries


def _as_codec(given: Any) -> Any:
    """The codec for a name or a dict. The checksum gives None, as every output gets it anyway."""
    entry = {"name": given} if isinstance(given, str) else given
    if isinstance(entry, dict) and entry.get("name") in _BY_NAME:
        return _BY_NAME[entry["name"]](**entry.get("configuration", {}))
    return None if isinstance(given, Crc32cCodec) or entry == {"name": "crc32c"} else given
