"""A profiler's trace of a few warm iterations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax

from holdover.report.progress import say
from holdover.report.summary import typed

_ITERATIONS = 3
_log = logging.getLogger(__name__)


class Profiler:
    """Traces into `folder` the iterations that follow the first, which compiles."""

    def __init__(self, folder: Path | None, iterations_left: range) -> None:
        self._folder, self._is_tracing = folder or Path(), False
        warm = iterations_left[1 : 1 + _ITERATIONS]
        self._chosen = (warm or iterations_left) if folder else range(0)
        if self._chosen and not warm:
            _log.warning("profile: the trace will include compilation; train for more epochs")

    @contextmanager
    def iteration(self, number: int) -> Iterator[None]:
        if number in self._chosen[:1]:
            self._start()
        with jax.profiler.StepTraceAnnotation("iteration", step_num=number):
            yield
        if number in self._chosen[-1:]:
            self.close()

    def close(self) -> None:
        if not self._is_tracing:
            return
        self._is_tracing = False
        with _harmless():
            jax.profiler.stop_trace()
            newest = max(self._folder.rglob("perfetto_trace.json.gz"))
            say(f"Wrote a trace. Open {typed(newest)} at https://ui.perfetto.dev, or:")
            say(f"  pip install xprof && xprof --logdir {typed(self._folder)}")

    def _start(self) -> None:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # An event for each Python call would slow a simulator.
        with _harmless():
            jax.profiler.start_trace(
                self._folder, create_perfetto_trace=True, profiler_options=options
            )
            self._is_tracing = True


@contextmanager
def _harmless() -> Iterator[None]:
    """Turns a failure of the profiler into a warning, so that it cannot end the run."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        _log.warning("profile: no trace was written: %s", " ".join(str(error).split()))
