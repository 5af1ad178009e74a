import pytest

from sampan import native
from sampan.runtime.arena import Arena
from support.deployments import deployer
from support.emulated import COMMANDS, Emulator


@pytest.fixture(
    params=[*native.instruction_sets(), *(pytest.param(name, marks=pytest.mark.emulated) for name in COMMANDS)]
)
def isa(request, monkeypatch):
    """Runs a test on each kernel set."""
    if request.param not in COMMANDS:
        monkeypatch.setenv("SAMPAN_ISA", request.param)
        yield request.param
        return
    emulator = Emulator(request.param)
    monkeypatch.setattr(native.Plan, "run", lambda plan, context, bases, *_: emulator.run(plan, bases))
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
