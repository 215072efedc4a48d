"""Sends shards to the Dask cluster that a workspace names. Each worker opens it for itself."""

import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sorl_data import __version__
from sorl_data.errors import RetryableError, SorlError
from sorl_data.flows.transport import Transport
from sorl_data.support.shards import spreading_over
from sorl_data.workspace import Workspace

if TYPE_CHECKING:
    from distributed import Client, Future

_WORKER_SECONDS = 300
# A job's function can hold a price model of many megabytes. It is sent once, and not with each
# shard, so Dask's advice about large graphs does not apply.
_DASK_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}


def on_cluster(workspace: Workspace) -> AbstractContextManager[None]:
    """In this block, shards go to the workspace's cluster, if it names one."""
    if not workspace.settings.operations.dask_scheduler:
        return nullcontext()
    return spreading_over(partial(_map, workspace))


@contextmanager
def connected(workspace: Workspace) -> Iterator["Client"]:
    """A client of the workspace's cluster, once that has workers which can work on it."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise SorlError("dask_scheduler needs Dask: in a clone, pip install '.[dask]'.") from None
    address = workspace.settings.operations.dask_scheduler
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RetryableError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        _require_workers(client)
        marker = None if workspace.bucket else str(workspace.format_file)
        for worker, (version, sees) in client.run(_about_worker, marker).items():
            if version != __version__:
                raise SorlError(
                    f"The Dask worker {worker} has sorl-data {version}, and not {__version__}."
                )
            if not sees:
                raise SorlError(f"The Dask worker {worker} does not see {workspace.location}.")
        try:
            yield client
        except KilledWorker as error:
            raise SorlError(
                f"Every worker that took a task died, perhaps of too little memory: {error}"
            ) from None
        except FutureCancelledError as error:
            raise RetryableError(f"The Dask scheduler at {address} was lost: {error}") from None


def _map(
    workspace: Workspace, work: Callable[[Any], Any], shards: Sequence[Any]
) -> Generator[Any, None, None]:
    transport, name = Transport(workspace), uuid.uuid4().hex
    with connected(workspace) as client:
        import dask

        run = partial(_run_shard, workspace.for_workers(), name)
        with dask.config.set(_DASK_SETTINGS):
            # A task, and not scattered data, which would be lost with the worker that held it.
            packed_work = client.submit(bytes, transport.pack(work), key=f"work-{name}")
            keys = [("shard-" + name, number) for number in range(len(shards))]
            # Dask names a pure call by a hash of its arguments, which takes as long as the work.
            packed = list(map(transport.pack, shards))
            futures = client.map(run, packed, key=keys, pure=False, work=packed_work)
        try:
            while futures:
                result = transport.unpack(_result(client, futures.pop(0)))
                workspace.refresh()
                yield result
        finally:
            client.cancel(futures)
            transport.clear(name)


def _run_shard(location: str, job: str, shard: bytes, work: bytes) -> bytes:
    transport = Transport(Workspace.open(location), job)
    return transport.pack(transport.unpack(work)(transport.unpack(shard)))


def _about_worker(marker: str | None) -> tuple[str, bool]:
    return __version__, marker is None or Path(marker).exists()


def _result(client: "Client", future: "Future[bytes]") -> bytes:
    """Dask would wait for ever once its last worker had gone."""
    while not future.done():
        try:
            future.exception(_WORKER_SECONDS)
        except TimeoutError:
            _require_workers(client)
    return future.result()


def _require_workers(client: "Client") -> None:
    try:
        client.wait_for_workers(1, _WORKER_SECONDS)
    except OSError as error:
        raise RetryableError(f"The Dask cluster has no worker: {error}") from None
