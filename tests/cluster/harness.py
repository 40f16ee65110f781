"""Real schedulers and workers as processes, and a job that pauses part of the way through."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import distlin as dl
from tests.cli.stacks import chunk_files, positive_definite, read, write

ROOT = Path(__file__).parents[2]
PATIENCE = 180  # Seconds. It only keeps a broken test from hanging.
BLOCKS = 24


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return outcome


class Processes(contextlib.AbstractContextManager):
    """Starts processes that log to a folder, and ends them and their children."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, *command, env=None, cwd=None):
        path = self.folder / f"process-{len(self._started)}.log"
        own = {"PYTHONPATH": str(ROOT), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with path.open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | own | (env or {}),
                cwd=cwd or self.folder,
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and its children would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.log = path.read_text
        self._started.append(process)
        return process

    def kill(self, process):
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            process.send_signal(signal.SIGKILL)
        process.wait()

    def __exit__(self, *exception):
        for process in reversed(self._started):
            self.kill(process)


class Cluster:
    """A scheduler on loopback, to which a test adds workers."""

    def __init__(self, processes, *flags, python=(sys.executable,), env=None):
        self.processes = processes
        file = Path(tempfile.mkdtemp(dir=processes.folder), "scheduler.json")
        self.scheduler = processes.start(
            *python,
            *("-m", "distributed.cli.dask_scheduler", "--host=127.0.0.1", "--port=0"),
            *("--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}", *flags),
            env=env,
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler is up")
        identity = json.loads(file.read_text())
        self.address = identity["address"]
        self.dashboard = f"http://127.0.0.1:{identity['services']['dashboard']}"

    def add_worker(self, python=(sys.executable,), **where):
        return self.processes.start(
            *python,
            *("-m", "distributed.cli.dask_worker", self.address, "--host=127.0.0.1"),
            *("--nthreads=1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"),
            **where,
        )


class PausingJob:
    """`eigh` on a store, through a step that lets a third of the blocks by until `carry_on`."""

    def __init__(self, folder, target="out.zarr"):
        self.folder = Path(folder)
        self.source, self.target = self.folder / "in.zarr", self.folder / target
        self._arrivals, self._gate = self.folder / "arrivals", self.folder / "gate"

    def prepare(self, values=None):
        self._arrivals.mkdir(parents=True)
        write(self.source, positive_definite(10 * BLOCKS) if values is None else values)
        return self

    def run(self, **keywords):
        a = dl.open(self.source, chunks=(10, 3, 3))
        paused = a.map_blocks(_pause, str(self._arrivals), str(self._gate), meta=a._meta)
        return dl.store(dl.eigh(paused, return_status=True), self.target, **keywords)

    def command(self, address):
        """The same job, from a client in a process of its own."""
        return sys.executable, "-m", "tests.cluster.harness", address, self.folder

    def arrivals(self):
        """The id of the process that took each block."""
        return [int(file.name.split("-")[0]) for file in self._arrivals.iterdir()]

    def blocks_written(self):
        return len(chunk_files(self.target / "status"))

    def wait_until_paused(self, workers):
        def paused():
            waiting = {file.name.split("-")[0] for file in self._arrivals.glob("*.waiting")}
            return len(waiting) >= workers and self.blocks_written()

        wait_until(paused, "some blocks are written, and each worker waits with one")

    def carry_on(self):
        self._gate.touch()

    def found(self):
        return read(self.target)

    def expected(self):
        values = dl.open(self.source).compute(scheduler="sync")
        return dl.eigh(values, return_status=True)._asdict()


def _pause(block, arrivals, gate):
    waits = len(os.listdir(arrivals)) >= BLOCKS // 3
    os.close(tempfile.mkstemp(".waiting" * waits, f"{os.getpid()}-", arrivals)[0])
    if waits:
        wait_until(lambda: os.path.exists(gate), "the test lets the job carry on")
    return block


if __name__ == "__main__":
    from distributed import Client

    from tests.cluster import harness  # Workers find the pausing step under this name.

    with Client(sys.argv[1]):
        harness.PausingJob(sys.argv[2]).run()
