"""The one loop. It owns timing, logging, checkpoints, signals and the check for divergence."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import jax
import numpy as np

from holdover.core.checkpoints import Checkpoints, Position, items_of
from holdover.core.clock import Clock
from holdover.core.profiling import Profiler
from holdover.core.signals import deferred_signals
from holdover.core.task import IterationLog, Results, State, Task, Variables
from holdover.errors import Interrupted, RunError
from holdover.report.training import Reporter, reporting
from holdover.runs.files import naming
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import main_metric, merit


@dataclass(frozen=True)
class Goal:
    """The run ends once its main metric has reached `value`, and holds it when scored afresh."""

    value: float
    confirm: Callable[[Variables, int, str, float], float]  # of (model, epoch, metric, value)


@dataclass(frozen=True)
class Plan:
    epochs: int
    eval_every: int
    checkpoint_every: int
    profile: bool = False
    goal: Goal | None = None

    def is_met(self, value: float | None) -> bool:
        return self.goal is not None and value is not None and value >= self.goal.value


def starting_point(task: Task, folder: RunFolder) -> tuple[State, Position]:
    """The last intact checkpoint, or the task's first state if none was saved. Writes nothing."""
    checkpoints = Checkpoints(folder.checkpoints)
    if checkpoints.newest_first():
        like = jax.eval_shape(task.init)
        if last := checkpoints.find("last", list(items_of(like))):
            return last.restore(like), last.position()
    return task.init(), Position()


def fit(
    task: Task, state: State, position: Position, *, plan: Plan, folder: RunFolder, clock: Clock
) -> None:
    """Trains on from `position` to the end of the plan. The caller holds the folder's lock."""
    checkpoints = Checkpoints(folder.checkpoints)
    checkpoints.rewind(position.iterations)
    rows = folder.rewind_log(position.epochs)
    if position.times:
        clock.add(position.times)
    total = plan.epochs * task.iterations_per_epoch
    traces = folder.path / "profile" if plan.profile else None
    with (
        deferred_signals() as signals,
        naming(folder.path),
        folder.running(),
        reporting(
            folder, rows, plan.epochs, task.iterations_per_epoch, position.iterations
        ) as report,
        closing(Profiler(traces, range(position.iterations, total))) as profiler,
    ):
        while position.iterations < total and not plan.is_met(position.confirmed):
            with profiler.iteration(position.iterations), clock.measure("epoch_time"):
                state, iteration = jax.block_until_ready(task.advance(state, clock))
            position = _tally(position, iteration)
            due = False
            if position.iterations % task.iterations_per_epoch == 0:
                position = _end_epoch(task, state, position, iteration, plan, clock, report)
                is_best = position.score is not None and checkpoints.is_best(position.score)
                due = is_best or _is_due(position.epochs, plan.checkpoint_every, plan)
                due |= plan.is_met(position.confirmed)
            stopping = bool(signals) and position.iterations < total
            if due or stopping:
                _refuse_non_finite({"the model": state.model}, position.epochs)
                checkpoints.save(state, replace(position, times=clock.read()))
            if stopping:
                raise Interrupted(signals[0])
            report.advance()
    if signals:  # too late to matter to this run, but a sweep must still stop
        raise Interrupted(signals[0])


def _tally(position: Position, iteration: IterationLog) -> Position:
    added = {name: np.array(pair, float) for name, pair in jax.device_get(iteration.totals).items()}
    _refuse_non_finite(added, position.epochs + 1)
    totals = {name: (pair + position.totals.get(name, 0)).tolist() for name, pair in added.items()}
    return Position(position.iterations + 1, position.epochs, totals=position.totals | totals)


def _end_epoch(
    task: Task,
    state: State,
    position: Position,
    last: IterationLog,
    plan: Plan,
    clock: Clock,
    report: Reporter,
) -> Position:
    """Evaluates if that is due, and logs the epoch's row."""
    epoch = position.epochs + 1
    results: Results = {}
    confirmed = None
    if _is_due(epoch, plan.eval_every, plan):
        with clock.measure("eval_time"):
            results = task.evaluate(state.model, final=epoch == plan.epochs)
            main = main_metric(task.main_metrics, [*report.rows, results])
            if plan.goal and main and plan.is_met(results.get(main)):
                fresh = plan.goal.confirm(state.model, epoch, main, plan.goal.value)
                results[f"fresh_{main}"] = fresh
                confirmed = fresh if plan.is_met(fresh) else None  # a miss may rest on few cases
    for name in [name for name, value in results.items() if np.ndim(value)]:
        report.show(name, results.pop(name), epoch)
    counters = {name: np.asarray(value).item() for name, value in last.counters.items()}
    means = {name: total / count for name, (total, count) in position.totals.items() if count}
    report.log({"epoch": epoch, **counters, **results, **means, **clock.read()})
    clock.start_epoch()
    judges = [name for name in task.main_metrics if not name.startswith("test_")]
    score = [merit(name, results[name]) for name in judges if name in results]
    usable = bool(score) and all(map(math.isfinite, score))
    return Position(position.iterations, epoch, score if usable else None, confirmed=confirmed)


def _is_due(epoch: int, every: int, plan: Plan) -> bool:
    return epoch % every == 0 or epoch == plan.epochs


def _refuse_non_finite(trees: Mapping[str, object], epoch: int) -> None:
    for name, tree in trees.items():
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            raise RunError(
                f"training diverged in epoch {epoch}: {name} is not finite; "
                "lower schedule.base_lr or set optimizer.clip_norm"
            )
