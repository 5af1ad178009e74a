import re
import signal

import pytest

from guards import SANITIZERS, guarded_tensors
from sampan import Place, native
from sampan.config import OPTIONS
from sampan.runtime.arena import Arena
from support.deployments import deployer
from support.emulated import COMMANDS, Emulator


def pytest_addoption(parser):
    parser.addoption("--place", type=Place.parse, help="run the models of all tests there, unless a test names a place")


def pytest_configure(config):
    if place := config.getoption("place"):
        OPTIONS["place"] = OPTIONS["place"]._replace(default=place)


# An extended set differs from its kernel set in a few tiles, so it runs only the tests whose paths match.
BYTES, PRODUCTS = "integer|int8|quantiz|blocks|recorded", "products|attention|extremes|passes|loaders"
REACH_OF_TILES = {
    "avx-vnni": BYTES,
    "i8mm": BYTES,
    "qemu-i8mm": BYTES,
    "amx-f32": PRODUCTS,
    "amx-f32-stand-in": PRODUCTS,
}


def pytest_collection_modifyitems(config, items):
    best = native.instruction_sets()[0]

    def applies(item):
        isa = item.callspec.params.get("isa", best) if hasattr(item, "callspec") else best
        if config.getoption("place"):  # one kernel set is enough there, and tests of how the CPU works do not apply
            return isa == best and not item.get_closest_marker("cpu")
        return isa == best or re.search(REACH_OF_TILES.get(isa, ""), item.nodeid.partition("::")[0])

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(autouse=True, scope="session")
def tensors_guarded_by_the_sanitizer():
    with guarded_tensors("address" in SANITIZERS):
        yield


EMULATED = [*COMMANDS, *filter(native.kernel_set, ["amx-f32-stand-in"])]


@pytest.fixture(
    params=[*native.instruction_sets(), *(pytest.param(name, marks=pytest.mark.emulated) for name in EMULATED)]
)
def isa(request, monkeypatch):
    """Runs a test on each kernel set."""
    if request.param not in COMMANDS:
        monkeypatch.setenv("SAMPAN_ISA", request.param)
        yield request.param
        return
    emulator = Emulator(request.param)
    monkeypatch.setattr(native.KernelPlan, "run", lambda plan, context, bases, *_: emulator.run(plan, bases))
    monkeypatch.setattr(native.KernelPlan, "banded", lambda *_: None)  # chains hold pointers into this process
    yield request.param
    emulator.close()


@pytest.fixture(autouse=True)
def poisoned_arena(monkeypatch):
    """Fills the arena with NaN before each segment, so that a read of what was never written shows."""
    reserve = Arena.reserve

    def poisoned(arena, size):
        memory = reserve(arena, size)
        memory[:size] = 0xFF
        return memory

    monkeypatch.setattr(Arena, "reserve", poisoned)


@pytest.fixture
def deploy(tmp_path):
    return deployer(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts background jobs with SIGINT ignored, which the programs that tests start would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
