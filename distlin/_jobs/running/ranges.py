"""Works through a range of blocks, so that Dask need not schedule each of them."""

import itertools
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any

from distlin._core.threads import InterruptiblePool
from distlin._io import grid
from distlin._io.grid import Region
from distlin._jobs.blocks.recipe import BlockRecipe, Turn
from distlin._jobs.blocks.report import Report
from distlin._jobs.running.actions import BlockAction, BlockWriter, Order

# One block is read, one computed and one written. A fourth evens out their times.
_MOST_AT_ONCE = 4
_MOST_BYTES_AT_ONCE = 256 * 2**20

# Ctrl-C may reach another thread, and then it does not wake the main one, which handles it.
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.05


def blocks_at_once(block_bytes: int) -> int:
    """How many blocks a thread has under way, if it reads or writes over a network."""
    return max(1, min(_MOST_AT_ONCE, _MOST_BYTES_AT_ONCE // max(1, block_bytes)))


@dataclass(frozen=True)
class BlockRunner:
    """Applies an action to blocks of one grid.

    Attributes:
        first: The number of the grid's first block.
        local_host: The host that has all the job's stores as files, if there is one. There a block
            hardly waits, so having several under way would only take memory.
    """

    action: BlockAction
    recipe: BlockRecipe
    first: int
    local_host: str | None

    @property
    def at_once(self) -> int:
        is_local = self.local_host == socket.gethostname()
        return 1 if is_local else blocks_at_once(self.recipe.peak_bytes)

    def run(
        self,
        orders: Iterable[Order],
        given: Sequence[Any],
        on_report: Callable[[Report], None],
        threads: int,
        at_once: int,
    ) -> None:
        """Begins the blocks in their order. Only `threads` of them compute at any moment."""
        pending, lock = iter(orders), threading.Lock()
        turns = threading.Semaphore(threads) if at_once > 1 else None
        pool, errors = InterruptiblePool(threads * at_once), list[BaseException]()

        def take() -> Order | None:
            with lock:
                return None if errors or pool.is_interrupted else next(pending, None)

        def work() -> None:
            turn = Turn(turns)
            try:
                while order := take():
                    report = self.action(self.recipe, self._region(order[0]), order, given, turn)
                    with lock:
                        on_report(report)
            except BaseException as error:
                errors.append(error)
                turn.give_up()

        if threads * at_once == 1:
            work()
        else:
            with pool:  # Leaving waits for running blocks, so nothing is written after an error.
                try:
                    running = [pool.submit(work) for _ in range(threads * at_once)]
                    while wait(running, _SECONDS_BETWEEN_SIGNAL_CHECKS).not_done:
                        pass
                except BaseException as error:  # A signal's handler has raised it.
                    errors.append(error)
        if errors:
            del errors[1:]
            raise errors.pop()  # In the list it would form a cycle that keeps input files open.

    def flush(self, done: Report) -> None:
        """Flushes the blocks of a range together, so that the client need not."""
        assert isinstance(self.action, BlockWriter)
        started, regions = time.perf_counter(), map(self._region, done.unflushed)
        keys = [
            key for at in regions for output, _ in self.recipe.writes for key in output.keys(at)
        ]
        self.action.lease.flush([*keys, *done.notes])
        done.unflushed = []
        done.task_seconds["write"] += time.perf_counter() - started

    def _region(self, number: int) -> Region:
        counts = grid.counts(self.recipe.batch, self.recipe.block)
        return self.recipe.region(grid.unravel(number - self.first, counts))


def run_range(
    runner: BlockRunner, orders: list[Order], goes_on: Callable[[], bool] | None, *given: Any
) -> Report:
    """A task. After its first block, it begins another only as long as it `goes_on`."""
    started, at_once = time.perf_counter(), runner.at_once
    total = Report(is_over_a_network=at_once > 1)
    later = itertools.takewhile(lambda _: goes_on is None or goes_on(), orders[1:])
    runner.run(itertools.chain(orders[:1], later), given, total.add, 1, min(at_once, len(orders)))
    if len(total.unflushed) > 1:  # After a single block, the thread would only wait for the disk.
        runner.flush(total)
    total.seconds = time.perf_counter() - started
    return total
