"""Whether `holdover compare` keeps its word, by its own grouping and tables on simulated runs.

It measures how often each kind of interval holds the truth, and how often choices that are in
truth equal get a verdict.

.venv/bin/python experiments/studies/false_winners.py
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from harness.recording import record
from scipy.stats import trim_mean

from holdover.comparison.curves import pooled
from holdover.comparison.groups import Group, group_runs
from holdover.comparison.measures import Directions, logged_measures, reach_measures
from holdover.comparison.options import Scale
from holdover.comparison.results import Result, overall_block, task_block
from holdover.comparison.run_log import RunLog

TRIALS, TRIALS_IF_NOT_NORMAL = 1500, 1000
SEEDS = (2, 3, 5, 10)
PEAKS = {"two peaks": 0.5, "two uneven peaks": 0.2}  # how often a seed lands on the upper one
EPOCHS = 4
GOAL_STEPS = 100  # A run reaches its goal after this many steps plus its score.
LEVELS, SPREADS = (0, 1, 3, 2, 5), (1, 2, 0.5, 1.5, 1)  # of the tasks

Interval = tuple[float | None, float | None]


def draw(rng: np.random.Generator, scores: str, shape: Any) -> np.ndarray:
    """Scores with a mean of 0 and a deviation of 1. Peaks are 20 of their deviations apart."""
    if scores == "normal":
        return rng.normal(size=shape)
    if scores == "exponential":
        return rng.exponential(size=shape) - 1
    upper = PEAKS[scores]
    peaked = (rng.random(shape) < upper) - upper + rng.normal(0, 0.05, shape)
    return peaked / np.sqrt(upper * (1 - upper) + 0.05**2)


@dataclass(frozen=True)
class Design:
    """Equal choices. `runs` says what is special about their runs:

    own seeds: nothing.
    same seeds: all choices have the same seeds, which decide half of a score.
    more seeds: the same, but the first choice has three further seeds.
    idle seeds: all choices have the same seeds, which decide nothing.
    folds: the runs are the K folds of one split, with the correlation 1 / K of Nadeau and Bengio.
    goal: the value is the steps to a goal.
    copied: every run is there three times.
    crashed: in all but the first choice, each run ends early with a chance of 0.6.
    best crashed: in all but the first choice, the better half ends early.
    unequal: they are another tool's logs, and only the first choice's have the full length.
    """

    runs: str
    scores: str
    seeds: int
    choices: int = 2
    tasks: int = 1
    iqm: bool = False
    gap: float = 0  # the first choice's lead

    def groups(self, rng: np.random.Generator) -> list[Group]:
        logs = [
            self._log(choice, task, seed, score, self._epochs(rng, choice, score, scores))
            for task in range(self.tasks)
            for choice, scores in enumerate(self._scores(rng, task))
            for seed, score in enumerate(scores)
        ]
        logs += [replace(log) for log in logs * 2 * (self.runs == "copied")]
        return group_runs(logs, per=["env.id"] * (self.tasks > 1))[0]

    def table(self, groups: list[Group]) -> list[Result]:
        logs = [log for group in groups for log in group.runs]
        directions = Directions(logs, {"score": True})
        if self.runs == "goal":
            (measure,) = reach_measures(logs, "score", "1", directions)
        else:
            (measure,) = logged_measures(logs, ["score"], None, directions)
        if self.tasks == 1:
            return task_block(measure, groups, groups[0], None, iqm=self.iqm).results
        scale = Scale({str(task): (0, 1) for task in range(self.tasks)})
        return overall_block(measure, groups, groups[0], scale, iqm=self.iqm).results

    @property
    def truth(self) -> float:
        """A choice's centre over all seeds that could be drawn."""
        if self.iqm:
            return _true_iqm(self.scores, self.tasks)
        return GOAL_STEPS if self.runs == "goal" else float(np.mean(LEVELS[: self.tasks]))

    def _scores(self, rng: np.random.Generator, task: int) -> list[list[float]]:
        shape = (self.choices, self.seeds + 3)
        table = draw(rng, self.scores, shape)
        if self.runs in ("same seeds", "more seeds"):
            table = (table + draw(rng, self.scores, shape[1])) / np.sqrt(2)
        if self.runs == "folds":
            shared = draw(rng, self.scores, (self.choices, 1))
            table = (table * np.sqrt(self.seeds - 1) + shared) / np.sqrt(self.seeds)
        table[0] += self.gap
        first, *others = (LEVELS[task] + SPREADS[task] * table).tolist()
        first = first if self.runs == "more seeds" else first[: self.seeds]
        return [first, *(scores[: self.seeds] for scores in others)]

    def _epochs(
        self, rng: np.random.Generator, choice: int, score: float, peers: list[float]
    ) -> int:
        is_short = {
            "crashed": rng.random() < 0.6,
            "best crashed": score > sorted(peers)[len(peers) // 2],
            "unequal": True,
        }
        return int(rng.integers(1, EPOCHS)) if choice and is_short.get(self.runs) else EPOCHS

    def _log(self, choice: int, task: int, seed: int, score: float, epochs: int) -> RunLog:
        """Its score rises by two deviations an epoch, so that a shorter run looks far worse."""
        rows = [{"epoch": e, "score": score + 2 * (e - EPOCHS)} for e in range(1, epochs + 1)]
        settings = {"agent": str(choice), "env.id": str(task), "seed": f"{choice}-{seed}"}
        if self.runs == "goal":
            rows = [{"epoch": 1, "env_steps": GOAL_STEPS + score, "score": 1}]
        elif self.runs == "folds":
            settings |= {"seed": "0", "data.fold": str(seed), "data.folds": str(self.seeds)}
        elif self.runs in ("same seeds", "more seeds", "idle seeds"):
            settings["seed"] = str(seed)
        if self.runs == "unequal":
            return RunLog(Path(), rows, settings)
        return RunLog(Path(), rows, settings, {"device": "cpu"}, finished=epochs == EPOCHS)


@cache
def _true_iqm(scores: str, tasks: int) -> float:
    many = draw(np.random.default_rng(0), scores, (1_000_000, tasks))
    return float(trim_mean(LEVELS[:tasks] + SPREADS[:tasks] * many, 0.25, axis=None))


def measure(design: Design, trials: int, *, with_band: bool = False) -> dict[str, Any]:
    """The share of tables with any verdict, and the coverage and width of their intervals."""
    rng, decided = np.random.default_rng(0), 0
    centres: list[Interval] = []
    differences: list[Interval] = []
    bands: list[Interval] = []
    for _ in range(trials):
        groups = design.groups(rng)
        rows = design.table(groups)
        decided += any(row.verdict in ("better", "worse") for row in rows)
        centres += [(row.low, row.high) for row in rows]
        differences.append((rows[1].difference_low, rows[1].difference_high))
        if with_band:
            _, _, low, high = pooled(groups[0].runs, "score", "epoch")[-1]
            bands.append((low, high))
    return {
        "verdicts": decided / trials,
        # Logs of unequal length are compared at an earlier epoch, which varies.
        "centre": None if design.runs == "unequal" else _coverage(centres, design.truth),
        "difference": _coverage(differences, 0),
        **({"band": _coverage(bands, design.truth)} if with_band else {}),
    }


def _coverage(intervals: list[Interval], truth: float) -> dict[str, float] | None:
    """Among the intervals that were printed. The width is in deviations of one score."""
    printed = [each for each in intervals if each[0] is not None]
    if not printed:
        return None
    low, high = np.transpose(printed)
    return {
        "printed": round(len(printed) / len(intervals), 4),
        "coverage": round(float(np.mean((low <= truth) & (truth <= high))), 4),
        "width": round(float(np.mean(high - low)), 2),
    }


def designs() -> Iterator[Design]:
    for scores, seeds in product(("normal", "exponential", "two peaks"), SEEDS):
        for runs in ("own seeds", "same seeds", "more seeds", "folds", "goal"):
            yield Design(runs, scores, seeds)
        yield Design("own seeds", scores, seeds, iqm=True)
        for iqm in (False, True):
            yield Design("own seeds", scores, seeds, tasks=3, iqm=iqm)
    for scores, seeds in product(("normal", "two peaks"), (3, 5, 10)):
        for runs in ("copied", "crashed", "best crashed", "unequal"):
            yield Design(runs, scores, seeds)
    for scores, seeds in product(("normal", *PEAKS), (5, 10)):
        yield Design("idle seeds", scores, seeds)
        yield Design("idle seeds", scores, seeds, choices=5)
        yield Design("idle seeds", scores, seeds, iqm=True)
    yield Design("crashed", "normal", 10, tasks=3, iqm=True)


def main() -> None:
    rows = []
    for design in designs():
        with_band = design == Design("own seeds", design.scores, design.seeds)
        trials = TRIALS if design.scores == "normal" else TRIALS_IF_NOT_NORMAL
        rows.append(
            vars(design) | {"trials": trials} | measure(design, trials, with_band=with_band)
        )
        print(rows[-1], flush=True)
    record("false_winners", {"cases": rows})


if __name__ == "__main__":
    main()
