"""What other tools write is read, or is refused for what it is. It is never called damage."""

import gzip
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import distlin as dl
from distlin._cli import main
from tests.storage.stores import edit_json, write

VALUES = np.arange(1000.0)
DATA = VALUES.tobytes()


def write_chunk(codec, data):
    write("a.zarr", VALUES, (1000,), zarr_format=2, compressors=codec)
    Path("a.zarr/0").write_bytes(data)


@pytest.mark.parametrize(
    ("codec", "data"),
    [
        (numcodecs.GZip(), gzip.compress(DATA[:13]) + gzip.compress(DATA[13:])),
        (numcodecs.GZip(), gzip.compress(DATA) + bytes(7) + gzip.compress(b"")),
        (numcodecs.Blosc(), numcodecs.Blosc().encode(VALUES) + bytes(16)),
        (numcodecs.Blosc(), numcodecs.Blosc(clevel=0).encode(VALUES) + b"padding of 16 B."),
    ],
    ids=["two members", "padded members", "padded Blosc", "padded plain Blosc"],
)
def test_chunks_that_zarr_python_reads(codec, data):
    write_chunk(codec, data)
    assert_array_equal(zarr.open_array("a.zarr")[:], VALUES)
    assert_array_equal(dl.open("a.zarr"), VALUES)
    assert not dl.verify("a.zarr").damaged


@pytest.mark.parametrize("second", [DATA[13:] + b"more", DATA[14:]], ids=["long", "short"])
def test_gzip_members_of_the_wrong_total_length_are_damage(second):
    write_chunk(numcodecs.GZip(), gzip.compress(DATA[:13]) + gzip.compress(second))
    assert list(dl.verify("a.zarr").damaged) == ["0"]


def shard_of(*codecs):
    settings = {"chunk_shape": [5], "codecs": ["bytes", *codecs], "index_codecs": ["bytes"]}
    return [{"name": "sharding_indexed", "configuration": settings}]


RECTILINEAR = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[1000]]}}


@pytest.mark.parametrize(
    ("zarr_format", "change", "cause"),
    [
        (3, {"codecs": [{"name": "bytes"}, {"name": "future"}]}, "'future', which is not inst"),
        (3, {"codecs": shard_of({"name": "future"})}, "'future', which is not installed"),
        (3, {"codecs": [{"name": "numcodecs.pcodec", "configuration": {}}]}, "pcodec.*not inst"),
        (3, {"chunk_grid": RECTILINEAR}, "chunk grid 'rectilinear'"),
        (3, {"chunk_key_encoding": {"name": "fanout"}}, "key encoding 'fanout'"),
        (3, {"data_type": "float8_e4m3"}, "data type 'float8_e4m3'"),
        (3, {"storage_transformers": [{"name": "manifest"}]}, "storage transformer"),
        (2, {"compressor": {"id": "imagecodecs_jpegxl"}}, "jpegxl', which is not installed"),
        (2, {"filters": [{"id": "future"}]}, "'future', which is not installed"),
        (2, {"compressor": {"id": "blosc", "cname": "snappy"}}, "Blosc compressor 'snappy'"),
    ],
)
def test_what_is_unsupported_is_named_and_spoils_no_group(zarr_format, change, cause, capsys):
    group = zarr.create_group("g.zarr", zarr_format=zarr_format)
    for name in ("odd", "plain"):
        group.create_array(name, data=VALUES, chunks=(10**3,))
    key = "zarr.json" if zarr_format == 3 else ".zarray"
    edit_json(f"g.zarr/odd/{key}", lambda document: document.update(change))

    for use in (dl.open, dl.verify):
        with pytest.raises(dl.StoreError, match=cause) as caught:
            use("g.zarr/odd")
        assert not any(word in str(caught.value) for word in ("damage", "restore"))
    assert_array_equal(dl.open("g.zarr", "plain"), VALUES)
    arrays = dl.info("g.zarr")["arrays"]
    assert arrays["odd"]["shape"] == arrays["plain"]["shape"] == [1000]
    assert arrays["odd"]["unsupported"] == str(caught.value)
    assert main(["info", "g.zarr"]) == 0
    assert str(caught.value) in capsys.readouterr().out
