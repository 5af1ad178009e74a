"""Each sanitizer catches a fault that is planted in the engine's own steps. Run these through tools/sanitized."""

import subprocess
import sys

import pytest

from guards import SANITIZERS

# Runs a product and a softmax, after `plant` has changed the arguments of one kernel.
PROGRAM = """
import sys
sys.path += ["tests", "tools"]
import guards, sampan
from sampan.ops.steps import Steps
from support.models import model, node, noise

call = Steps.call
def planted(steps, kernel, /, **arguments):
    if kernel == {kernel!r}:
        arguments |= {change}
    call(steps, kernel, **arguments)
Steps.call = planted

guards.guarded_tensors().start()
nodes = [node("MatMul", "x w", "a"), node("LogSoftmax", "a", "b"), node("MatMul", "b v")]
source = model(nodes, dict(x=noise(1, 1)), dict(w=noise(21, 21), v=noise(21, 5)))
predictor = sampan.load(source, threads=2)
for _ in range(100):
    predictor.run(dict(x=noise(4000, 21)))
"""


def report(pytestconfig, kernel, change):
    command = [sys.executable, "-c", PROGRAM.format(kernel=kernel, change=change)]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    return result.stderr if result.returncode else None


@pytest.mark.sanitized
def test_nothing_is_reported_without_a_fault(pytestconfig):
    assert report(pytestconfig, "", "{}") is None


FAULTS = {
    "address": {
        "one element past a tensor": ("softmax", "{'in': arguments['in'].view((), (), 1)}", "heap-buffer-overflow"),
        "a write before a tensor": ("softmax", "{'out': arguments['out'].view((), (), -1)}", "heap-buffer-overflow"),
        "past packed weights": ("linear", "{'panels': arguments['panels'].view((), (), 16)}", "heap-buffer-overflow"),
    },
    "undefined": {"an overflow": ("linear", "{'rows': 1, 'depth': 1 << 62}", "signed integer overflow")},
    "thread": {"two threads write one row": ("linear", "{'out_stride': 0}", "data race")},
}
PLANTED = {name: fault for sanitizer in SANITIZERS for name, fault in FAULTS.get(sanitizer, {}).items()}


@pytest.mark.sanitized
@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_reported(pytestconfig, name):
    kernel, change, expected = PLANTED[name]
    assert expected in report(pytestconfig, kernel, change)
