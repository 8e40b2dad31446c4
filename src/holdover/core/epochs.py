"""The end of an epoch: evaluation, callbacks, the decision to stop, and the row of the log."""

import logging
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from holdover.core.checkpoints import Position
from holdover.core.clock import Clock
from holdover.core.plan import EARLY_STOP, Plan, apply_metrics, as_number, run_callback
from holdover.core.randomness import seed_for
from holdover.core.task import Predictions, State, Task, Variables
from holdover.errors import RunError, blame
from holdover.report.training import Reporter
from holdover.runs.folder import Row
from holdover.runs.metrics import main_metric

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EpochEnd:
    """A row's scores always describe the model that its epoch's checkpoint holds.

    So a model that a callback has changed is scored again, and a run that stops early still gets
    the final evaluation that includes the test set.
    """

    task: Task
    plan: Plan
    clock: Clock
    report: Reporter

    def __call__(
        self, state: State, position: Position, counters: Mapping[str, ArrayLike]
    ) -> tuple[State, Position]:
        plan, epoch, earlier = self.plan, position.epochs + 1, self.report.rows
        counted = {name: np.asarray(value).item() for name, value in counters.items()}
        counted = {"epoch": epoch, "step": position.iterations, **counted}
        means = {name: total / count for name, (total, count) in position.totals.items() if count}
        is_scored, is_last = plan.is_due(epoch, plan.eval_every), epoch == plan.epochs
        scores = self._evaluate(state.model, epoch, final=is_last) if is_scored else {}

        added: Row = {}
        stopped, is_outdated, times = None, False, self.clock.read()
        for name, callback in plan.callbacks.items():
            scored_arrays = jax.tree.leaves(state.model)
            shown = counted | scores | means | added | times
            state, new, why = run_callback(callback, name, state, shown, **self._offered(epoch))
            if any(map(operator.is_not, scored_arrays, jax.tree.leaves(state.model))):
                if plan.best_by[0].name in added:
                    _warn_of_outdated(plan.best_by[0].name, name)
                    is_outdated = True
                scores = self._evaluate(state.model, epoch, final=is_last) if is_scored else {}
            added, stopped = added | new, stopped or why
        if plan.early_stop and plan.has_stalled([*earlier, counted | scores | means | added]):
            stopped = stopped or EARLY_STOP
        if stopped and not is_last:
            is_scored, scores = True, self._evaluate(state.model, epoch, final=True)

        fresh, confirmed = self._confirm(state.model, epoch, scores)
        if confirmed is not None and not (stopped or is_last):
            scores = self._evaluate(state.model, epoch, final=True)
        row = counted | scores | fresh | means | added | self.clock.read()
        self.report.log(row)
        if plan.is_chosen and is_scored and epoch <= plan.eval_every:
            _warn_unless_logged(plan.best_by[0].name, row)
        self.clock.start_epoch()
        return state, Position(
            position.iterations,
            epoch,
            plan.score(row) if is_scored and not is_outdated else None,
            confirmed=confirmed,
            stopped=stopped,
            stopped_of=plan.epochs if stopped else None,
        )

    def _offered(self, epoch: int) -> dict[str, object]:
        """What a callback may ask for by name."""
        return {
            "history": tuple(map(dict, self.report.rows)),
            "fresh": lambda: self.task.init(seed_for(self.plan.seed, "fresh state", epoch)),
            "run_dir": self.report.path,
        }

    def _evaluate(self, model: Variables, epoch: int, *, final: bool) -> Row:
        """Returns the numbers, and hands the pictures to the report."""
        with self.clock.measure("eval_time"):
            with blame("the evaluation failed", RunError):
                results = self.task.evaluate(model, final=final)
            if not isinstance(results, Mapping):
                raise RunError(f"evaluate: must return a dict, not a {type(results).__name__}")
            has_predictions = any(isinstance(result, Predictions) for result in results.values())
            if final and self.plan.metrics and not has_predictions:
                _log.warning("metrics: the task's `evaluate` gave no Predictions for them to score")
            results = apply_metrics(self.plan.metrics, results)
        for name in [name for name, value in results.items() if _is_picture(value)]:
            self.report.show(name, np.asarray(results.pop(name)), epoch)
        expected = "one number or a picture of uint8"
        return {name: as_number(x, f"evaluate: {name}", expected) for name, x in results.items()}

    def _confirm(self, model: Variables, epoch: int, scores: Row) -> tuple[Row, float | None]:
        """Scores a model again on fresh cases, if its scores meet the goal.

        Returns the values to log, and the lowest fresh figure if all of them met the goal too.
        """
        goal = self.plan.goal
        name = goal and main_metric(goal.metrics, [*self.report.rows, scores])
        if not (goal and name and self.plan.meets_goal(scores.get(name))):
            return {}, None
        with self.clock.measure("eval_time"):
            figures = goal.confirm(model, epoch, name, goal.value)
        row = {f"fresh_{key}": value for key, value in figures.items()}
        # A miss may rest on few episodes, so only a figure that met the goal is kept.
        is_met = all(map(self.plan.meets_goal, figures.values()))
        return row, min(figures.values()) if is_met else None


def _is_picture(value: Any) -> bool:
    """Whether it is uint8 of shape (height, width), or that with 1 to 4 channels."""
    if getattr(value, "dtype", None) != np.uint8 or not value.size:
        return False
    return value.ndim == 2 or (value.ndim == 3 and value.shape[2] <= 4)


def _warn_of_outdated(name: str, callback: str) -> None:
    _log.warning(
        "best_by: %s was logged before %s changed the model, so this epoch's checkpoint cannot "
        "be the best; list the callback that logs it last",
        name,
        callback,
    )


def _warn_unless_logged(name: str, row: Row) -> None:
    if name not in row:
        _log.warning(
            "best_by: %s was not logged, so until it is the run does not stop early, and the "
            "task's own metric chooses the best checkpoint",
            name,
        )
