"""The times of a session's steps, in the form of ONNX Runtime's profiles."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from ..runtime.profile import StepTime
from ..writing import write_file

MOST_EVENTS = 1_000_000  # later ones are dropped, as in ONNX Runtime


class Profile:
    def __init__(self, prefix: str, provider: str) -> None:
        self.start_ns = time.time_ns()
        self._prefix, self._provider = prefix, provider
        self._events: list[dict[str, Any]] = []

    def add_span(self, name: str, start_ns: int, steps: list[StepTime]) -> None:
        """For something that ends now. Its steps are laid end to end."""
        if len(self._events) >= MOST_EVENTS:
            return
        start, end = ((moment - self.start_ns) / 1e3 for moment in (start_ns, time.time_ns()))
        self._add("Session", name, start, end - start, {})
        for step in steps:
            about = {"op_name": step.type, "provider": self._provider, "kernel": step.kernel, "shape": step.shape}
            self._add("Node", f"{step.node}_kernel_time", start, step.seconds * 1e6, about)
            start += step.seconds * 1e6

    def _add(self, kind: str, name: str, start: float, length: float, about: dict[str, Any]) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id(), "ts": round(start), "dur": round(length)}
        self._events.append({"cat": kind, "name": name, "ph": "X", **place, "args": about})

    def write(self) -> str:
        seconds, rest = divmod(self.start_ns, 10**9)
        path = f"{self._prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S', time.localtime(seconds))}_{rest // 1000:06}.json"
        write_file(Path(path), lambda file: file.write(json.dumps(self._events).encode()))
        return path
