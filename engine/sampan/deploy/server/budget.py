"""Memory that requests wait for. All here runs on the event loop."""

import asyncio

NEGLIGIBLE = 1 << 17  # bytes; the queue's length bounds shares this small, so they never wait


class Budget:
    """One share at a time may overdraw it. So a request of any size gets its turn, and none waits in a circle."""

    def __init__(self, size: int) -> None:
        self.free = size
        self.overdrawn_by: Share | None = None
        self.returned = asyncio.Event()


class Share:
    """One request's part of a budget, which goes back at the end of its `with` block."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._size = budget, 0

    def __enter__(self) -> "Share":
        return self

    def __exit__(self, *_: object) -> None:
        if self._size:
            self._shrink(0)

    async def resize(self, size: int) -> None:
        budget, size = self._budget, size if size > NEGLIGIBLE else 0
        if size < self._size:
            self._shrink(size)
        elif more := size - self._size:
            while more > budget.free and budget.overdrawn_by not in (None, self):
                await budget.returned.wait()
            if more > budget.free:
                budget.overdrawn_by = self
            budget.free -= more
            self._size = size

    def _shrink(self, size: int) -> None:
        budget = self._budget
        budget.free += self._size - size
        self._size = size
        if budget.free >= 0:
            budget.overdrawn_by = None
        budget.returned.set()
        budget.returned.clear()
