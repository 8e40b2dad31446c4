"""Wall time by name, with compilation kept apart from work."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax


class _Compilations:
    """The seconds that this process has spent tracing, lowering and compiling, as JAX reports."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._spans: list[tuple[float, float]] = []

    def __call__(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if not event.startswith("/jax/core/compile/"):
            return
        # An inner function's span arrives first, and lies inside its caller's.
        while self._spans and self._spans[-1][0] >= start_time:
            self.seconds -= self._spans.pop()[1]
        self._spans.append((start_time, end_time - start_time))
        self.seconds += end_time - start_time


_compilations = _Compilations()
jax.monitoring.register_event_time_span_listener(_compilations)


class Clock:
    """Times one epoch after another. A resumed run starts it where the checkpoint left it."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._compiled = _compilations.seconds
        self._times: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        """Adds the block's time to `name`. Block on the device's results before leaving it."""
        start, compiled = time.perf_counter(), _compilations.seconds
        yield
        elapsed = time.perf_counter() - start
        self._times[name] += max(elapsed - (_compilations.seconds - compiled), 0.0)

    def read(self) -> dict[str, float]:
        """The times of this epoch so far, and `total_time` since the start of the run."""
        return {
            "epoch_time": 0.0,
            "eval_time": 0.0,
            **self._times,
            "compile_time": _compilations.seconds - self._compiled,
            "total_time": time.perf_counter() - self._started,
        }

    def start_epoch(self) -> None:
        self._times = defaultdict(float, dict.fromkeys(self._times, 0.0))
        self._compiled = _compilations.seconds

    def add(self, reading: Mapping[str, float]) -> None:
        """Adds the times that a checkpoint stored, so that a resumed run counts on from them."""
        times = dict(reading)
        self._started -= times.pop("total_time")
        self._compiled -= times.pop("compile_time")
        for name, seconds in times.items():
            self._times[name] += seconds
