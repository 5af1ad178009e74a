import subprocess

import pytest

from support.emulated import BUILD


@pytest.mark.emulated
@pytest.mark.parametrize("count", [1, 2, 7, 1000, 2**31 + 1, 2**63 - 1])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_few_tasks_cover_any_range_once(count, threads):
    lines = subprocess.check_output([BUILD / "wide/tests/parallel", str(count), str(threads)], text=True).splitlines()
    begins, ends, workers = zip(*sorted(tuple(map(int, line.split())) for line in lines), strict=True)
    assert (begins[0], begins[1:], ends[-1]) == (0, ends[:-1], count)
    assert min(count, threads) <= len(lines) <= 16 * threads and max(workers) < threads


NEAR, FAR, WAKING = 150e-9, 450e-9, 50e-6


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("cycles", "handovers", "least", "most"),
    [
        (1e3, [NEAR], 0, 0),
        (2e4, [NEAR], 10_000, 10_000),
        (2e4, [WAKING, NEAR, FAR], 10_000, 10_000),
        (2e4, [FAR], 2048, 2100),  # until the first timing, and for each later one
        (2e4, [FAR] * 8 + [NEAR] * 100, 7900, 8000),
        (1e6, [FAR], 10_000, 10_000),
    ],
)
def test_small_jobs_are_shared_only_with_near_workers(cycles, handovers, least, most):
    shared = subprocess.check_output([BUILD / "wide/tests/distance", *map(str, [cycles, *handovers])])
    assert least <= int(shared) <= most
