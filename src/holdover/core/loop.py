"""The one loop. It owns timing, logging, checkpoints, signals and the check for divergence."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np

from holdover.core.checkpoints import Checkpoints, Position, items_of
from holdover.core.clock import Clock
from holdover.core.epochs import EpochEnd
from holdover.core.lockstep import Leader
from holdover.core.plan import Plan
from holdover.core.signals import deferred_signals
from holdover.core.task import IterationLog, State, Task
from holdover.core.team import Team
from holdover.errors import Diverged, Interrupted, RunError, without_exit
from holdover.report.progress import say
from holdover.report.summary import typed
from holdover.report.training import reporting
from holdover.runs.files import naming
from holdover.runs.folder import RunFolder

_LOSSES = ("train_loss", "critic_loss", "actor_loss", "loss")  # The names of what is descended.

_ITERATIONS = 3
_log = logging.getLogger(__name__)


def last_saved(task: Task, folder: RunFolder) -> tuple[State, Position] | None:
    """The last intact checkpoint, or None if none was ever saved. It writes nothing."""
    checkpoints = Checkpoints(folder.checkpoints)
    if not checkpoints.newest_first():
        return None
    like = jax.eval_shape(lambda: task.init(0))
    last = checkpoints.find("last", list(items_of(like)))
    return (last.restore(like), last.position()) if last else None


def fit(
    task: Task,
    state: State,
    position: Position,
    *,
    plan: Plan,
    folder: RunFolder,
    clock: Clock,
    team: Team | None = None,
) -> str | None:
    """Trains on from `position`, and returns what has ended the run, if anything but its epochs.

    The caller holds the folder's lock, and leads the `team` if the run has several processes.
    """
    checkpoints = Checkpoints(folder.checkpoints, plan.keep)
    checkpoints.rewind(position.iterations)
    rows = folder.rewind_log(position.epochs)
    if position.times:
        clock.add(position.times)
    per_epoch = task.iterations_per_epoch
    total, ended = plan.epochs * per_epoch, plan.why_ended(position, rows)
    traces = folder.path / "profile" if plan.profile else None
    with (
        deferred_signals() as signals,
        naming(folder.path),
        folder.running(),
        without_exit("training stopped", RunError),
        reporting(folder, rows, plan.epochs, per_epoch, position.iterations) as report,
        closing(Profiler(traces, range(position.iterations, total))) as profiler,
    ):
        end_epoch = EpochEnd(task, plan, clock, report)
        leader = Leader(team, signals) if team and team.count > 1 else None
        advance = partial(leader.advance, task) if leader else task.advance
        while position.iterations < total and not ended:
            with profiler.iteration(position.iterations), clock.measure("epoch_time"):
                state, log = jax.block_until_ready(advance(state, clock))
            position, due = _tally(position, log), False
            _check_totals(position, state)
            if position.iterations % per_epoch == 0:
                state, position = end_epoch(state, position, log.counters)
                ended = plan.why_ended(position, report.rows)
                is_best = position.score is not None and checkpoints.is_best(position.score)
                due = bool(is_best or ended) or plan.is_due(position.epochs, plan.checkpoint_every)
            interrupted = bool(signals) and position.iterations < total
            if due or interrupted:
                if not _is_finite(state.model):
                    raise Diverged("the model", position.epochs)
                timed = replace(position, times=clock.read())
                checkpoints.save(state, timed, due=due, writers=leader)
            if interrupted:
                raise Interrupted(signals[0])
            report.advance()
    if signals:  # The signal came too late to matter to this run, but a sweep must still stop.
        raise Interrupted(signals[0])
    return ended


def _tally(position: Position, log: IterationLog) -> Position:
    added = {name: np.array(pair, float) for name, pair in jax.device_get(log.totals).items()}
    totals = {name: (pair + position.totals.get(name, 0)).tolist() for name, pair in added.items()}
    return Position(position.iterations + 1, position.epochs, totals=position.totals | totals)


def _check_totals(position: Position, state: State) -> None:
    """Tells a divergence from a fault in a value that is merely logged."""
    faulty = [name for name, pair in position.totals.items() if not np.isfinite(pair).all()]
    if not faulty:
        return
    epoch, losses = position.epochs + 1, [name for name in _LOSSES if name in faulty]
    if losses or not _is_finite(state.model):
        raise Diverged((losses or faulty)[0], epoch)
    raise RunError(
        f"the logged value `{faulty[0]}` is not finite in epoch {epoch}, although the loss and "
        "the model are; mend the code that computes it, such as a loss's extras"
    )


def _is_finite(tree: object) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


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
