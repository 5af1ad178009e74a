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
