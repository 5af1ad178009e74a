import asyncio

import pytest

from sampan.deploy.server import workers
from sampan.deploy.server.workers import Task, Workers


@pytest.mark.parametrize(
    ("batch_seconds", "key", "sizes"),
    [(1e9, "same", [1, 4, 4, 1]), (1e-9, "same", [1] * 10), (1e9, None, [1] * 10)],
)
def test_waiting_tasks_share_a_run_unless_they_are_slow(monkeypatch, batch_seconds, key, sizes):
    monkeypatch.setattr(workers, "BATCH_SECONDS", batch_seconds)
    batches = []

    def run(payloads):
        batches.append(len(payloads))
        return [-payload for payload in payloads]

    async def ten_at_once():
        pool = Workers(1, batch_size=4)
        return await asyncio.gather(*(pool.run(Task(run, number, key)) for number in range(10)))

    assert asyncio.run(ten_at_once()) == [-number for number in range(10)]
    assert batches == sizes
