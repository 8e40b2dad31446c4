"""What is compared: one number from each run, and which way that number is better."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from holdover.comparison.readers.columns import is_counter
from holdover.comparison.repeats import fold_of
from holdover.comparison.run_log import HUGE, STEP_AXES, RunLog, step_axis
from holdover.errors import UserError
from holdover.formats.tables import name_key
from holdover.runs.metrics import directions, is_time, main_metric

_COSTS = re.compile(
    r"loss|error|cross_?entropy|(?<![a-z])(?:err|r?mse|r?msle|s?mape|mae|nll|bce|ce|l1|l2|ppl"
    r"|perplexity|bpd|fid|kid|fvd|frechet|lpips|wer|cer|ece|brier|kl|divergence|dist|distance"
    r"|regret|costs?|penalty|violations?|time|seconds|duration|latency|memory)(?![a-z])"
)

_log = logging.getLogger(__name__)

REDUCTIONS = {"last": "at the end", "best": "at its best", "mean": "averaged over epochs"}
EPOCH_SHARE = "epoch_share"  # how much of a common epoch a row covers


@dataclass(frozen=True)
class Directions:
    runs: list[RunLog]
    told: Mapping[str, bool]  # by --lower and --higher

    def higher_is_better(self, name: str) -> bool | None:
        """None for a value of Holdover's runs that has no declared direction."""
        return guess_direction(name) if self._is_guessed(name) else self._known(name)

    def required(self, option: str, name: str) -> bool:
        higher = self.higher_is_better(name)
        if higher is None:
            raise UserError(
                f"{option}: no run says which way {name} is better; "
                f"add --lower {name} or --higher {name}"
            )
        return higher

    def note(self, name: str) -> str | None:
        """A sentence that owns up to a guess."""
        if not self._is_guessed(name):
            return None
        way, other = ("higher", "lower") if guess_direction(name) else ("lower", "higher")
        return f"From its name, {way} {name} is guessed to be better; if not, add --{other} {name}."

    def _is_guessed(self, name: str) -> bool:
        is_foreign = all(run.foreign for run in self.runs if name in run.names)
        return is_foreign and self._known(name) is None

    def _known(self, name: str) -> bool | None:
        if name in self.told:
            return self.told[name]
        declared = {_declared(run, name) for run in self.runs if name in run.names} - {None}
        if len(declared) > 1:
            raise UserError(
                f"the runs disagree on which way {name} is better; "
                f"add --lower {name} or --higher {name}"
            )
        if declared:
            return declared.pop()
        return False if is_time(name) or name in STEP_AXES else None


def guess_direction(name: str) -> bool:
    """Whether higher is likely to be better, by the words in a name such as val_mse or LossQ."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return not _COSTS.search(words)


def _declared(run: RunLog, name: str) -> bool | None:
    # Other tools' columns were translated to the names that Holdover's first runs had.
    return (directions({}) if run.foreign else run.directions).get(name)


@dataclass(frozen=True)
class Measure:
    name: str
    reduce: str
    how: str  # the reduction in words
    source: str  # the logged value that a run must have
    unit: str  # the logged value that the result is an amount of
    higher_is_better: bool | None  # None if nobody has said
    of_run: Callable[[RunLog], float | None]
    budget_axis: str | None = None  # the NAME of --at

    @property
    def is_speed(self) -> bool:
        """Whether it is a time that does not hang on the luck of a seed, as one to a goal does."""
        return is_time(self.unit) and self.reduce != "reach"

    @property
    def grows_with_budget(self) -> bool:
        return self.reduce != "reach" and (not self.is_speed or self.unit == "total_time")

    def at(self, budget: str) -> "Measure":
        """The same, with a title that names the budget."""
        how = f"at {budget}" if self.reduce == "last" else f"{self.how}, up to {budget}"
        return replace(self, how=how)

    def is_shared(self, run: RunLog) -> bool:
        """Whether other jobs on the machine had a part in a run's number."""
        return run.shared and (is_time(self.unit) or is_time(self.budget_axis or ""))

    def chose_epoch(self, run: RunLog) -> bool:
        """Whether a run's number comes from the cases that chose its epoch."""
        name = self.source
        if name in run.evaluated or name.startswith("test_") or name not in run.main_metrics:
            return False
        is_stop = self.reduce == "last" and run.stops_by_score and not self.budget_axis
        return self.reduce == "best" or (is_stop and held_out(run, name) == name)

    def is_optimistic(self, run: RunLog) -> bool:
        """Choosing is what a validation set is for, but an agent's episodes pass as a test."""
        return self.chose_epoch(run) and not run.foreign and not self.source.startswith("val_")


def logged_name(option: str, name: str, runs: list[RunLog]) -> str:
    """The name as the logs spell it, whatever its case and punctuation here."""
    known = _known(runs)
    alike = [each for each in known if name_key(each) == name_key(name)]
    if name not in known and len(alike) != 1:
        raise UserError(f"{option}: no run logs {name}; choose from {', '.join(known)}")
    return name if name in known else alike[0]


def logged_measures(
    runs: list[RunLog],
    names: Sequence[str],
    reduce: str | None,
    directions: Directions,
    budget: tuple[str, str] | None = None,
) -> list[Measure]:
    """The named values, or else each run's main metric and the time of an epoch.

    Args:
        runs: All runs.
        names: Those of --value.
        reduce: That of --reduce.
        directions: Which way each value is better.
        budget: The NAME and VALUE of --at.
    """
    names = [logged_name(f"--value {name}", name, runs) for name in names]
    measures = []
    for name in dict.fromkeys(names or _default_names(runs)):
        reduction = reduce or ("mean" if is_time(name) and name != "total_time" else "last")
        how = REDUCTIONS[reduction]
        if checkpoints := _scored_once(runs, name):
            if reduction == "best" and checkpoints != {"best"} and names:
                raise UserError(_no_best(name, runs))
            reduction = "best" if checkpoints == {"best"} else "last"
            how = REDUCTIONS["last"] if checkpoints == {"last"} else "on a stored checkpoint"
        higher = directions.higher_is_better(name)
        if reduction == "best" and not checkpoints:
            higher = directions.required("--reduce best", name)
        measure = Measure(
            name, reduction, how, name, name, higher, _reducer(name, reduction, higher)
        )
        if budget:
            measure = replace(measure.at("=".join(budget)), budget_axis=budget[0])
        if any(map(measure.chose_epoch, runs)):
            measure = replace(measure, how=f"{measure.how} (it chose the epoch: not held out)")
        measures.append(measure)
    return measures


def reach_measures(
    runs: list[RunLog], name: str, threshold: str, directions: Directions
) -> list[Measure]:
    """The steps and the time until a value first gets to a threshold."""
    name = logged_name(f"--reach {name}={threshold}", name, runs)
    sign = 1 if name in STEP_AXES or directions.required(f"--reach {name}", name) else -1
    bar = sign * float(threshold)

    def until(axis: str) -> Measure:
        def of_run(run: RunLog) -> float | None:
            passed = (sign * row.get(name, math.nan) >= bar for row in run.rows)
            found = next(compress(run.along(axis), passed), None)
            return found if found is not None and abs(found) < HUGE else None

        title = f"{axis.removeprefix('total_')} to {name}{'>=' if sign > 0 else '<='}{threshold}"
        return Measure(title, "reach", "over the runs that got there", name, axis, False, of_run)

    logging_it = [run for run in runs if name in run.names]
    axes = (step_axis(logging_it), "total_time")
    return [until(axis) for axis in axes if axis in _known(logging_it)]


def _known(runs: list[RunLog]) -> list[str]:
    return sorted(set().union(*(run.names for run in runs)) - {EPOCH_SHARE}, key=str.casefold)


def _default_names(runs: list[RunLog]) -> list[str]:
    known = _known(runs)
    decided = (run.sequential.metric for run in runs if run.sequential)
    judged = (name for run in runs for name in run.main_metrics if name in run.evaluated)
    # The purpose of a fold is its test set, and a validation set that has chosen is not held out.
    tested = (run for run in runs if fold_of(run) or run.stops_by_score or run.fresh_seeds)
    tests = (name for run in tested for name in run.main_metrics if name.startswith("test_"))
    main = (main_metric(run.main_metrics, run.rows) or "" for run in runs)
    scores = [name for name in (*judged, *decided, *tests, *main) if name in known]
    others = [name for name in known if name != "epoch_time" and not is_counter(name)]
    names = (scores or others * (len(others) == 1)) + ["epoch_time"] * ("epoch_time" in known)
    if not names:
        raise UserError(f"name a value to compare with --value; choose from {', '.join(known)}")
    return names


def _scored_once(runs: list[RunLog], name: str) -> set[str]:
    """The checkpoints that a value was scored on, if it is no curve but a single evaluation."""
    stored = {run.evaluated[name] for run in runs if name in run.evaluated}
    if stored:
        return stored
    logging_it = [run for run in runs if name.startswith("test") and name in run.names]
    is_final = any(
        name.startswith("test_") if not run.foreign else len(run.values(name)) == 1 < len(run.rows)
        for run in logging_it
    )
    is_curve = any(run.foreign and len(run.values(name)) > 1 for run in logging_it)
    return {"last"} if is_final and not is_curve else set()


def _no_best(name: str, runs: list[RunLog]) -> str:
    fault = f"--reduce best: {name} was scored on one checkpoint only, so it has no best"
    if all(run.foreign for run in runs):
        return f"{fault}; leave out --reduce for that score"
    return (
        f"{fault}; for the best checkpoint's score, run `holdover eval SWEEP --checkpoint best` "
        "and give --value the name under which that stores it"
    )


def held_out(run: RunLog, name: str) -> str:
    """An agent whose episodes could choose its last epoch ends with a test on other episodes."""
    is_tested = not run.foreign and run.rows and f"test_{name}" in run.rows[-1]
    return f"test_{name}" if is_tested and name in run.main_metrics else name


def _reducer(value: str, reduce: str, higher: bool | None) -> Callable[[RunLog], float | None]:
    def of_run(run: RunLog) -> float | None:
        name = held_out(run, value) if reduce == "last" else value
        rows = [row for row in run.rows if name in row]
        if not rows or run.short_of_budget:
            return None
        # An earlier value must not stand in for a run that diverged at the end.
        finite = [row for row in rows[-1 if reduce == "last" else 0 :] if abs(row[name]) < HUGE]
        if not finite:
            _log.warning("%s ends with %s=%s and was left out", run.path, name, rows[-1][name])
            return None
        values = [float(row[name]) for row in finite]
        if reduce != "mean":
            return max(values) if higher else min(values)
        if name == "epoch_time" and EPOCH_SHARE in run.names:
            shares = [row[EPOCH_SHARE] for row in finite]
            return sum(v * share for v, share in zip(values, shares, strict=True)) / sum(shares)
        return math.fsum(values) / len(values)

    return of_run
