"""Run one function on many items: here, on this machine's cores, or on a Dask cluster."""

import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from netrule.errors import NetruleError, error
from netrule.system.collector import collector_paused

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and how much there is."""

FILES_PER_WORKER = 100
"""Starting a worker costs about as much as reading these."""
_CONNECT_SECONDS = 10
_DESERTED_SECONDS = 60
"""How long a cluster may be without workers, as while they restart."""
_WATCH_SECONDS = 0.2
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def crash(path: Path) -> NetruleError:
    """Return the error for a file that has no result."""
    help = "it may need more memory; try it alone, with --jobs 1"
    return error("failed", "the process that worked on this crashed or was killed", str(path), help)


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would wait for ever, or go on writing."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _prepare(module: str, parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # Ctrl-C reaches the whole group of processes, and the parent answers for all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with collector_paused():
        import_module(module)
    gc.freeze()


@contextmanager
def _reporting_cluster(address: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as problem:
        help = "start `dask scheduler`, and `dask worker ADDRESS` where the files can be read"
        raise error("no_cluster", f"cannot use this cluster: {problem}", address, help) from None


class Workers:
    """`jobs` is the number of local processes: all cores by default, and with 1 just this one."""

    def __init__(
        self, jobs: int | None = None, cluster: str | None = None, preload: str = "netrule"
    ) -> None:
        """Each local process imports the module `preload` as soon as it starts."""
        if jobs is not None and jobs < 1:
            raise error("bad_option", f"the number of jobs must be at least 1, not {jobs}")
        self._jobs, self._cluster, self._preload = jobs, cluster, preload
        self._resources = ExitStack()
        self._executor: Executor | None = None
        self._deaths: tuple[type[Exception], ...] = (BrokenExecutor,)
        self._client: Any = None
        self.count = 1

    def __enter__(self) -> Self:
        if self._cluster:
            with self._resources as resources:
                self._connect(self._cluster)
                self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def start(self, items: int, worth_a_worker: int) -> None:
        """Start as many local processes as the work pays for."""
        worthwhile = items // worth_a_worker
        if self._executor is None and (self._jobs or worthwhile) > 1:
            from loky import cpu_count

            self.count = self._jobs or min(cpu_count(), worthwhile)
            if self.count > 1:
                self._new_pool()

    def map[Item, Result](
        self, function: Callable[[Sequence[Item]], Result], batches: Sequence[Sequence[Item]]
    ) -> Iterator[tuple[Sequence[Item], Result | None]]:
        """Yield each batch with its result, as they finish.

        Work that is lost with a worker is done again in halves. An item that kills its worker when
        it runs alone has the result None.
        """
        if self._executor is None:
            yield from ((batch, function(batch)) for batch in batches)
            return
        waiting = deque(batches)
        suspects: deque[Sequence[Item]] = deque()
        running: dict[Future[Result], Sequence[Item]] = {}
        while waiting or suspects or running:
            is_alone = bool(suspects) and not running
            queue, room = (suspects, is_alone) if suspects else (waiting, 2 * self.count)
            while queue and len(running) < room:
                batch = queue.popleft()
                # As one callable, so that Dask does not search the batch for tasks.
                running[self._submit(partial(function, batch))] = batch
            for future in self._some_done(running):
                batch = running.pop(future)
                if future.cancelled():
                    raise error("no_cluster", "the cluster has gone away", self._cluster)
                if not isinstance(future.exception(), self._deaths):
                    yield batch, future.result()
                elif not is_alone:
                    suspects.append(batch)
                elif half := len(batch) // 2:
                    suspects += (batch[:half], batch[half:])
                else:
                    yield batch, None

    def _some_done[Result](self, running: Collection[Future[Result]]) -> set[Future[Result]]:
        while not (done := wait(running, _CONNECT_SECONDS, FIRST_COMPLETED).done):
            if self._client:
                with _reporting_cluster(self._cluster):
                    self._client.wait_for_workers(1, timeout=_DESERTED_SECONDS)
        return done

    def _submit[Result](self, task: Callable[[], Result]) -> Future[Result]:
        assert self._executor is not None
        try:
            return self._executor.submit(task)
        except BrokenExecutor:
            self._resources.close()
            return self._new_pool().submit(task)

    def _new_pool(self) -> Executor:
        # Unlike the standard pool, loky's neither forks threads nor imports the user's script.
        from loky import ProcessPoolExecutor

        pool: Executor = ProcessPoolExecutor(
            self.count,
            initializer=_prepare,
            initargs=(self._preload, os.getpid()),
            env=_ONE_THREAD,
        )
        self._resources.callback(pool.shutdown, kill_workers=True)  # type: ignore[call-arg]
        self._executor = pool
        pool.submit(int)  # The processes start with the first task.
        return pool

    def _connect(self, address: str) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            help = "install netrule with its `cluster` extra"
            raise error("no_cluster", "a cluster needs Dask's distributed", help=help) from None
        with _reporting_cluster(address):
            client = self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self._resources.callback(client.close)
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        self.count = sum(client.nthreads().values())
        self._executor, self._deaths = client.get_executor(pure=False), (KilledWorker,)
