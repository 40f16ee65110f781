"""`info`, `verify` and `rechunk`, and stores behind a URL."""

import re

import pytest
import s3fs
import xarray as xr
import zarr
from moto.server import ThreadedMotoServer

import distlin as dl
from tests.cli.stacks import assert_same_bits, chunk_files, positive_definite, read, write


def test_info_shows_shapes_progress_failures_and_origin(distlin, tmp_path):
    values = positive_definite(40)
    values[39] = 0
    write("a.zarr", values)
    command = "run cholesky a.zarr -o out.zarr --upper --block-size 2kB"
    distlin(command, status=1)
    assert re.search(r"unfinished.*\nBlocks +[0-3] of 4 done", distlin("info out.zarr").out)

    distlin(f"{command} --resume --on-error nan")
    lines = [" ".join(line.split()) for line in distlin("info out.zarr").out.splitlines()]

    assert lines[1:6] == [
        "State finished",
        "Blocks 4 of 4 done",
        "Failed 1 NOT_POSITIVE_DEFINITE in cholesky",
        "Operation cholesky (upper=True)",
        f"Input {tmp_path / 'a.zarr'}",
    ]
    assert any(line.startswith("result (40, 3, 3) float64 (10, 3, 3)") for line in lines)
    assert distlin("info out.zarr --json").json == dl.info("out.zarr")


def test_info_and_verify_take_the_stores_of_other_tools(distlin, ocean):
    assert re.search(r"sst +\(12, 4, 5\).*time, lat, lon", distlin("info ocean.zarr").out)
    assert "(12, 2)" in distlin("info design.npy").out
    assert "4 chunks checked, none damaged, as far as" in distlin("verify a.zarr").out


def test_verify_lists_damage_and_repair_has_just_that_computed_again(distlin):
    command = "run inv a.zarr -o out.zarr --block-size 2kB --json"
    distlin(command)
    expected = read("out.zarr")
    assert "8 chunks checked, none damaged." in distlin("verify out.zarr").out
    flipped, _, missing, _ = chunk_files("out.zarr/result")
    data = flipped.read_bytes()
    flipped.write_bytes(bytes([data[0] ^ 1]) + data[1:])
    missing.unlink()

    reading = distlin("run det out.zarr -o next.zarr", status=1)
    listed = distlin("verify out.zarr", status=1).out
    as_json = distlin("verify out.zarr --json", status=1).json
    repaired = distlin("verify out.zarr --repair").out

    assert re.search(r"c/[02]/0/0", reading.err)
    assert list(as_json["damaged"]) == ["result/c/0/0/0", "result/c/2/0/0"]
    assert all(key in listed for key in as_json["damaged"])
    assert "2 damaged and removed" in repaired
    assert distlin(f"{command} --resume").json["blocks_computed"] == 2
    assert_same_bits(read("out.zarr"), expected)


@pytest.mark.parametrize("axes", ["0", "time"])
def test_rechunk_makes_series_whole_and_keeps_the_labels(distlin, ocean, axes):
    command = f"rechunk ocean.zarr/sst series.zarr --core-axes {axes} --block-size 500"
    distlin(command)
    assert zarr.open_array("series.zarr/sst", mode="r").chunks[0] == 12
    xr.testing.assert_equal(xr.open_zarr("series.zarr").sst, ocean.sst)
    assert distlin(f"{command} --resume --json").json["blocks_computed"] == 0


@pytest.fixture
def endpoint(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    # Should a command drop its options, it must still not leave this machine.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{url}/not-the-given-endpoint")
    s3fs.S3FileSystem(endpoint_url=url).mkdir("command-line")
    yield url
    server.stop()


def test_every_command_passes_storage_options_on(distlin, endpoint):
    options = f"--storage-option endpoint_url={endpoint} --storage-option anon=false"
    bucket = "s3://command-line"
    distlin(f"rechunk a.zarr {bucket}/a.zarr --core-axes 1,2 {options}")
    distlin(f"run eigh {bucket}/a.zarr -o {bucket}/eigen.zarr {options}")
    distlin(f"run matrix_diag {bucket}/eigen.zarr/eigenvalues -o out.zarr {options}")

    assert "finished" in distlin(f"info {bucket}/eigen.zarr {options}").out
    assert "none damaged." in distlin(f"verify {bucket}/eigen.zarr {options}").out
    expected = dl.matrix_diag(dl.eigh(positive_definite(40)).eigenvalues)
    assert_same_bits(read("out.zarr"), {"result": expected})
