"""For the tests of the CUDA place. SAMPAN_CUDA_LIBRARY names the library: the test double, or the real one."""

import ctypes
import gc
import os
import subprocess
import sys
from functools import cache

import sampan
from support.models import assert_same


@cache
def double():
    library = ctypes.CDLL(os.environ["SAMPAN_CUDA_LIBRARY"])
    library.double_count.restype = library.double_fail_call.restype = ctypes.c_int64
    library.double_fail_call.argtypes = [ctypes.c_int64]
    return library


def count(name):
    """How often the double's function was called, or one of its amounts."""
    return double().double_count(name.encode())


def held(name):
    gc.collect()
    return count(name)


def gpu():
    """The place of --place."""
    place = sampan.Config().place
    assert place.kind == "cuda", "these tests need --place cuda:N"
    return place


def on_cpu(predictor, feeds, lods=None):
    """The kernels of the steps that did not run on the GPU."""
    kernels = [step.kernel for step in predictor.profile(feeds, lods)]
    return [kernel.removesuffix(" (cpu)") for kernel in kernels if kernel == "numpy" or kernel.endswith(" (cpu)")]


def check_against_cpu(source, runs, falls_back=(), rtol=1e-4, atol=2e-5, **options):
    """Each run goes step by step and then twice as a graph, with the others in between."""
    predictor, reference = sampan.load(source, place=gpu(), **options), sampan.load(source, place="cpu", **options)
    wanted = [reference.run(feeds) for feeds in runs]
    for _ in range(3):
        for feeds, outputs in zip(runs, wanted, strict=True):
            for got, want in zip(predictor.run(feeds).values(), outputs.values(), strict=True):
                assert_same(got, want, rtol, atol)
    assert on_cpu(predictor, runs[0]) == list(falls_back)
    return predictor


def in_new_process(program, **environment):
    return subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True, text=True, check=False
    )
