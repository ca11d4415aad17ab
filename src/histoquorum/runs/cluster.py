"""Running the per-item work of `Pool.map` on a Dask cluster."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar
from uuid import uuid4

from histoquorum._version import __version__
from histoquorum.arguments import checked
from histoquorum.errors import InputError, needs_extra
from histoquorum.lookahead import look_ahead
from histoquorum.runs.options import ClusterOptions

T = TypeVar("T")
R = TypeVar("R")
Request = TypeVar("Request", bound=ClusterOptions)

CONNECT_SECONDS = 10
WORKER_SECONDS = 60  # how long a cluster may have no worker
_POLL_SECONDS = 1
_TASKS_PER_THREAD = 4  # sent ahead, so that one slow item leaves no worker idle

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@checked
@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Within this block, run the work on each image on the Dask scheduler at `address`.

    None changes nothing: the work stays on this machine, or on an enclosing block's cluster.
    The workers need this version of histoquorum and the same files at the same paths.

    Parameters
    ----------
    address
        The scheduler's address, such as tcp://10.0.0.1:8786.

    Examples
    --------
    >>> study = hq.simulate("simulated", cores=6, size=96)
    >>> with hq.cluster(None):  # give the address here
    ...     result = hq.fuse(study, "fused")
    """
    if address is None:
        yield
        return
    with _quiet_dask(), _connect(address) as client:
        connected = Cluster(client, address)
        with connected.explaining_failures():
            connected.wait_for_threads()
            connected.check_installed()
        token = _current.set(connected)
        try:
            yield
        finally:
            _current.reset(token)
            connected.drain()


def on_cluster(function: Callable[[Request], R]) -> Callable[[Request], R]:
    """Run the whole call on the cluster that its request names, if any."""

    @wraps(function)
    def call(request: Request) -> R:
        with cluster(request.scheduler):
            return function(request)

    return call


def current_cluster() -> "Cluster | None":
    return _current.get()


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Our errors say what went wrong, so Dask's log is silent while we use it."""
    try:
        import distributed  # which sets the level of its own log
    except ImportError as error:
        raise needs_extra("--scheduler needs", "cluster", error) from None
    log = logging.getLogger(distributed.__name__)
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)


def _connect(address: str) -> Any:
    from distributed import Client

    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("--scheduler is empty. Give an address such as tcp://127.0.0.1:8786.")
    # Made in two steps, so that a failed one can be closed. Left to the garbage collector, it
    # could be closed while the next one starts, and the two would wait for each other for ever.
    client: Any = Client.__new__(Client)
    try:
        client.__init__(address, timeout=CONNECT_SECONDS, set_as_default=False)
        return client
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        client.close()
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "and give --scheduler the address that it prints, such as tcp://127.0.0.1:8786."
        ) from None


class Cluster:
    """A connection to a scheduler."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._sent: set[Any] = set()  # the futures whose results are yet to be read

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` in order, with only a few tasks a thread under way at once.

        The task of a worker that dies runs again, so `function` must be safe to repeat.
        """
        from histoquorum.runs.cluster_task import pack, run_task

        packed = pack(function)  # sent with every task, so it should hold paths and not data
        room, counted = 0, 0.0

        def submit(item: T) -> Any:
            nonlocal room, counted
            task = run_task, __version__, packed, pack(item)
            with self.explaining_failures():
                if time.monotonic() > counted + _POLL_SECONDS:  # workers come and go
                    room, counted = _TASKS_PER_THREAD * self.wait_for_threads(), time.monotonic()
                self._sent.add(future := self._client.submit(*task, key=f"histoquorum-{uuid4()}"))
            return future

        return map(self._result, look_ahead(map(submit, items), lambda: room))

    def _result(self, future: Any) -> Any:
        from histoquorum.runs.cluster_task import unpack_outcome

        with self.explaining_failures():
            outcome = self._wait(future)
        self._sent.discard(future)
        try:
            return unpack_outcome(outcome)
        except Exception:
            self.drain()
            raise

    def _wait(self, future: Any) -> Any:
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=_POLL_SECONDS)
            self.wait_for_threads()

    def drain(self) -> None:
        """Let the tasks under way end, since they write to a folder that is about to go."""
        with suppress(Exception):
            while self._sent:
                self._wait(self._sent.pop())
        self._sent.clear()

    def wait_for_threads(self) -> int:
        deadline = time.monotonic() + WORKER_SECONDS
        while not (threads := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                self._sent.clear()
                raise InputError(
                    f"The scheduler at {self._address} has had no worker for {WORKER_SECONDS} "
                    f"seconds. Start some with `dask worker {self._address}`, and run this again."
                )
            time.sleep(_POLL_SECONDS / 5)
        return threads

    def check_installed(self) -> None:
        """Each task checks the version itself: an editable installation misstates its own."""
        found = self._client.get_versions(packages=["histoquorum"])
        members = {f"The worker {name}": each for name, each in found["workers"].items()}
        for member, versions in (members | {"The scheduler": found["scheduler"]}).items():
            if not versions["packages"]["histoquorum"]:
                raise InputError(
                    f"{member} has no histoquorum. "
                    "Start the cluster from the same environment as this command."
                )

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            yield
        except KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers died on the same image, the last of them "
                f"{error.last_worker.address}. Read its log; it may need a higher --memory-limit."
            ) from None
        except (OSError, CancelledError, ClosedClientError):
            self._sent.clear()
            raise InputError(
                f"The connection to the scheduler at {self._address} was lost. "
                "Start it again, and then this command."
            ) from None
