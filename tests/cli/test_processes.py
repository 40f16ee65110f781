"""The command as a process: terminals, pipes, signals and its own cluster."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import sys
import sysconfig
import termios
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest

import distlin as dl
from tests.cli.stacks import assert_same_bits, chunk_files, positive_definite, read, write
from tests.cluster.harness import PATIENCE, Processes, wait_until

COMMAND = Path(sysconfig.get_path("scripts"), "distlin")
RUN = ("run", "eigh", "a.zarr", "-o", "out.zarr", "--block-size", "2kB")


@pytest.fixture
def start(distlin, tmp_path, tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("processes")) as processes:
        yield lambda *flags, **how: processes.start(COMMAND, *RUN, *flags, cwd=tmp_path, **how)


def test_a_terminal_gets_a_progress_bar(distlin):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [sys.executable, "-m", "distlin", *RUN]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"eigh: 100%.* 4/4 blocks .* matrices/s.*\nWrote ", shown.decode())


def test_a_reader_that_leaves_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([COMMAND, "ops"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_scheduler_that_is_not_there_fails_the_run(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        process = start(
            "--scheduler", address, env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        )
        assert process.wait(PATIENCE) == 1
    assert re.fullmatch(f"distlin: error: cannot connect .* at {address};.*\n", process.log())
    assert not Path("out.zarr").exists()


def test_local_workers_report_a_bad_matrix_in_one_line_and_carry_on(start):
    values = positive_definite(40)
    values[17] = float("nan")
    write("a.zarr", values)

    stopped = start("--workers", "1")
    assert stopped.wait(PATIENCE) == 1
    assert re.fullmatch(r"Dashboard: \S+\ndistlin: error: eigh: .*\(17,\).*\n", stopped.log())
    finished = start("--workers", "2", "--on-error", "nan", "--resume")
    assert finished.wait(PATIENCE) == 0
    assert re.fullmatch(r"Dashboard: \S+\nWrote .*\nFailed matrices: 1 .*\n", finished.log())
    assert_same_bits(read("out.zarr"), dl.eigh(values, return_status=True)._asdict())


@pytest.mark.parametrize("flags", [(), ("--workers", "1")], ids=["threads", "workers"])
def test_ctrl_c_stops_everything_and_the_job_resumes(distlin, start, flags):
    values = positive_definite(6000)
    write("a.zarr", values)
    process = start(*flags)
    wait_until(lambda: chunk_files("out.zarr/status"), "a block is written")
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    sockets = [s for member in family for s in member.net_connections() if s.status == "LISTEN"]
    if flags:
        with urlopen(re.search(r"http://127.0.0.1:\d+/distlin", process.log())[0]) as page:
            assert b'href="distlin"' in page.read()

    os.killpg(process.pid, signal.SIGINT)

    assert process.wait(PATIENCE) == 130
    assert re.fullmatch(r"(Dashboard: \S+\n)?distlin: interrupted. .*--resume.*\n", process.log())
    assert {s.laddr.ip for s in sockets} == ({"127.0.0.1"} if flags else set())
    wait_until(lambda: not any(map(is_alive, family)), "its processes have ended")
    report = distlin(f"{' '.join(RUN)} --resume --json").json
    assert 0 < report["blocks_computed"] < report["blocks_total"]
    assert_same_bits(read("out.zarr"), dl.eigh(values, return_status=True)._asdict())


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
