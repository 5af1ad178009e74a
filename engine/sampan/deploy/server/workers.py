"""Threads that take tasks in order of arrival, alone or in batches. All bookkeeping stays on the event loop."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from ...errors import SampanError
from ..isolation import outcomes

RETRY_SECONDS = 0.005  # while no task may start
# Without a delay, a batch takes about this long at most. Its first task waits for its last, so slow ones go alone.
BATCH_SECONDS = 0.1
MOST_TIMED_KEYS = 1024


class Task(NamedTuple):
    """Tasks with equal keys, other than None, may be given to the first one's `run` together."""

    run: Callable[[list[Any]], Sequence[Any]]  # gives a result or an exception for each payload
    payload: Any
    key: Hashable = None


class _Waiting(NamedTuple):
    task: Task
    due: float  # until when it may wait for company


class Workers:
    def __init__(
        self, count: int, batch_size: int = 1, delay: float = 0, may_start: Callable[[], bool] = lambda: True
    ) -> None:
        self._may_start = may_start
        self._threads = ThreadPoolExecutor(count)
        self._count, self._batch_size, self._delay = count, batch_size, delay
        self.busy = 0
        self._waiting: dict[asyncio.Future[Any], _Waiting] = {}
        self._task_seconds: dict[Hashable, float] = {}  # by key, in recent batches
        self._timer: asyncio.TimerHandle | None = None

    def on_each(self, function: Callable[[], None]) -> None:
        """Calls a function once on each thread. It must come before any task."""
        together = threading.Barrier(self._count)

        def call(_: int) -> None:
            together.wait()
            function()

        list(self._threads.map(call, range(self._count)))

    async def run(self, task: Task) -> Any:
        """If the caller is cancelled, a task that has not started is dropped."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting[future] = _Waiting(task, loop.time() + self._delay)
        self._dispatch()
        try:
            result = await future
        finally:
            self._waiting.pop(future, None)
        if isinstance(result, Exception):
            try:
                raise result
            finally:
                del result, future  # or the traceback closes a cycle, which keeps the request's memory
        return result

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await self.run(Task(lambda _: [function(*arguments)], None))

    def _dispatch(self) -> None:
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        while self.busy < self._count and (futures := self._next_batch(loop.time())):
            if not self._may_start():
                self._timer = loop.call_later(RETRY_SECONDS, self._dispatch)
                return
            tasks = [self._waiting.pop(future).task for future in futures]
            self.busy += 1
            running = loop.run_in_executor(self._threads, outcomes, tasks[0].run, [task.payload for task in tasks])
            running.add_done_callback(partial(self._finish, futures, tasks[0].key, loop.time()))
        if self.busy < self._count and self._waiting:
            self._timer = loop.call_at(next(iter(self._waiting.values())).due, self._dispatch)

    def _next_batch(self, now: float) -> list[asyncio.Future[Any]]:
        """The oldest batch that is full or due."""
        batches: dict[Hashable, list[asyncio.Future[Any]]] = {}
        for future, (task, _) in self._waiting.items():
            batches.setdefault(future if task.key is None else task.key, []).append(future)
        for futures in batches.values():
            oldest, due = self._waiting[futures[0]]
            if oldest.key is None or due <= now or len(futures) >= self._batch_size:
                return futures[: self._most_tasks(oldest.key)]
        return []

    def _most_tasks(self, key: Hashable) -> int:
        if self._delay:
            return self._batch_size
        return max(1, min(self._batch_size, int(BATCH_SECONDS / self._task_seconds.get(key, BATCH_SECONDS))))

    def _note_time(self, key: Hashable, seconds: float) -> None:
        """A slow task counts at once, and is forgotten gradually."""
        if len(self._task_seconds) >= MOST_TIMED_KEYS:
            self._task_seconds.clear()
        self._task_seconds[key] = max(seconds, self._task_seconds.get(key, 0) / 2, 1e-6)

    def _finish(
        self, futures: list[asyncio.Future[Any]], key: Hashable, start: float, running: asyncio.Future[Sequence[Any]]
    ) -> None:
        self.busy -= 1
        self._note_time(key, (running.get_loop().time() - start) / len(futures))
        for future, result in zip(futures, running.result(), strict=True):
            if isinstance(result, SampanError | HTTPException):
                # Its frames hold the body, in a cycle that could outlast many requests. No log needs them.
                result.__traceback__ = result.__context__ = result.__cause__ = None
            if not future.cancelled():
                future.set_result(result)
        if self._waiting:  # after the callers have woken, so that `may_start` knows of their results
            running.get_loop().call_soon(self._dispatch)
