"""Runs a job's windows on Ray Data. Only the machine that starts the job needs its files."""

import logging
import os
import pickle
import secrets
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow
import ray
import ray.data
from ray._private import ray_constants, services
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.exceptions import RayError

from ...errors import ConfigError, SampanError
from ..deployment import Deployment
from .inputs import InputItem
from .records import Lines
from .windows import loaded, run_window

CONNECT_SECONDS = 10
FAILED_STARTS = 3  # of actors in a row, before the job fails


class Windows(Datasource):  # type: ignore[misc]
    """One task that streams all windows with their files' bytes. Ray holds it back when the actors lag."""

    def __init__(self, windows: Callable[[], Iterable[list[InputItem]]]) -> None:
        super().__init__()
        self._windows, self._folder = windows, os.getcwd()

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        return [ReadTask(self._blocks, BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None))]

    def _blocks(self) -> Iterator[Any]:
        os.chdir(self._folder)
        for window in self._windows():
            yield _block([InputItem(origin, loaded(item)) for origin, item in window])


class SampanActor:
    def __init__(self, shipped: Any) -> None:
        self._deployment: Deployment = ray.get(shipped)

    def __call__(self, block: Any) -> Iterator[Any]:
        for window in _values(block):
            yield _block(run_window(self._deployment, window))


def _block(value: Any) -> Any:
    """A whole window is one row, so that Ray never cuts it."""
    return pyarrow.table({"pickled": pyarrow.array([pickle.dumps(value)], pyarrow.large_binary())})


def _values(block: Any) -> Iterator[Any]:
    return map(pickle.loads, block["pickled"].to_pylist())


def run_on_ray(
    address: str,
    deployment: Deployment,
    windows: Callable[[int], Iterable[list[InputItem]]],
    actors: int | None,
    needs: dict[str, int],
) -> Generator[Lines, None, None]:
    """`windows` takes the number of workers. `needs` has an actor's CPUs and GPUs, by Ray's names."""
    with _cluster(address):
        resources = ray.cluster_resources()
        room = int(min(resources.get(name, 0) // amount for name, amount in needs.items()))
        if room < (actors or 1):
            each = " and ".join(f"{amount} {name}" for name, amount in needs.items())
            raise ConfigError(f"The Ray cluster has room for {room} actors of {each}, but {actors or 1} are needed.")

        _configure(ray.data.DataContext.get_current())
        # The reader takes no CPU, or it would wait for ever behind actors that hold them all.
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        reader = Windows(partial(windows, actors or room))
        source = ray.data.read_datasource(reader, num_cpus=0, label_selector=here, override_num_blocks=1)
        results = source.map_batches(
            SampanActor,
            batch_size=None,
            batch_format="pyarrow",
            fn_constructor_args=[ray.put(deployment)],
            compute=ray.data.ActorPoolStrategy(min_size=actors or 1, initial_size=actors or room, max_size=actors),
            num_cpus=needs["CPU"],
            num_gpus=needs.get("GPU", 0),
        )
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from _values(block)


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    with ExitStack() as stack:
        _connect(address, stack)
        try:
            yield
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise SampanError(f"The job failed on Ray: {cause}\nPass --resume to go on.") from None
        finally:
            ray.shutdown(wait_for_processes=True)


def _connect(address: str, stack: ExitStack) -> None:
    if "://" in (address or os.environ.get("RAY_ADDRESS", "")):
        raise ConfigError("Ray Data cannot run through Ray Client. Start the job on a node, with --ray HOST:PORT.")
    host, _, port = address.rpartition(":")
    try:
        if host:  # Ray would keep trying a wrong address for many minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        running = services.canonicalize_bootstrap_address(address or None)
        folder = None if running else stack.enter_context(_private_cluster())
        ray.init(running or "local", include_dashboard=False, logging_level=logging.ERROR, _temp_dir=folder)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise ConfigError(f"Cannot connect to Ray{address and ' at ' + address}: {error}") from None


@contextmanager
def _private_cluster() -> Iterator[str]:
    """Keeps the cluster that starts next from other machines and users, and yields the folder for its files."""
    # Ray turns a loopback address that it is given into the machine's own, unless clusters of several are off.
    ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    # Only a process's owner can read its environment, and this token wins over any in a file.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    ray._raylet.Config.initialize("")  # Ray has read the mode when it was imported
    # Ray opens its folder to all users, and the Unix sockets there ask for no token. So it lies in a closed one.
    with TemporaryDirectory(prefix="", dir=os.environ.get("RAY_TMPDIR"), ignore_cleanup_errors=True) as closed:
        yield os.path.join(closed, "ray")


def _configure(context: Any) -> None:
    context.execution_options.preserve_order = True
    context.target_max_block_size = 1  # or Ray would gather 128 MB of windows before it passed one on
    context.max_consecutive_actor_init_deaths = FAILED_STARTS
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
