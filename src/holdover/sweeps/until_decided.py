"""`hydra/sweeper=until_decided`: seeds in rounds, until one choice has beaten all the others.

The stopping rule is a group sequential test with successive elimination.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from holdover.comparison.statistics import LEVEL, decide, difference, lucky_split
from holdover.config.schema import Count, Section
from holdover.errors import UserError
from holdover.report.tables import table
from holdover.runs.metrics import Metric
from holdover.sweeps.checks import check_validation
from holdover.sweeps.composing import Composer
from holdover.sweeps.grid import check_size
from holdover.sweeps.plan import Choice, Decision, Job, JobCount, SweepFolder, SweepPlan
from holdover.sweeps.scores import TASK_KEYS, common_metric, reported_score, tasks_of
from holdover.trees import flatten

Scores = Sequence[Sequence[float]]  # for each choice, one score a seed; NaN where a run has none

# Only this share of the error rate is spent, because Pocock's level is exact only for normal
# scores with a known spread.
_MARGIN = 0.8

_REPEATS = ("seed", "data.split_seed", "data.fold")  # compare pools runs that differ in these
_VARIANTS = ("env.kwargs.*", "env.max_episode_steps")  # tasks too, unless nothing else is swept


def seeds_at_looks(min_seeds: int, seeds_per_round: int, max_seeds: int) -> list[int]:
    """How many seeds a choice that never loses has at each look."""
    return [*range(min_seeds, max_seeds, seeds_per_round), max_seeds]


def level_of_a_look(sizes: Sequence[int], rivals: int, error_rate: float) -> float:
    """The p-value from which a difference counts, so that the whole sweep errs at most so often.

    The rate is divided among the `rivals`: all choices of all tasks, but for each task's leader.
    """
    return pocock_level(sizes, _MARGIN * error_rate / rivals)


def pocock_level(sizes: Sequence[int], error_rate: float) -> float:
    """Pocock's (1977) one level for every look, such that all looks together err at this rate."""
    from scipy.optimize import brentq  # Late imports do not delay the other sweepers.
    from scipy.special import ndtr

    def crossed(bound: float) -> float:
        # Follows the density of a sum of normal scores that has not crossed the bound so far.
        sums, mass, before = np.zeros(1), np.ones(1), 0
        for size in sizes:
            edges = bound * math.sqrt(size) * np.linspace(-1, 1, 201)
            mass = mass @ np.diff(ndtr((edges - sums[:, None]) / math.sqrt(size - before)))
            sums, before = (edges[:-1] + edges[1:]) / 2, size
        return 1 - mass.sum()

    return float(2 * ndtr(-brentq(lambda bound: crossed(bound) - error_rate, 0.1, 8, xtol=1e-4)))


@dataclass(frozen=True)
class Standing:
    """What the scores say so far. Choices are known by their positions."""

    leader: int | None
    contenders: list[int]  # the leader, and every choice that it has not beaten
    beaten: list[int]

    @property
    def winner(self) -> int | None:
        return self.leader if len(self.contenders) == 1 and self.beaten else None


def standing(scores: Scores, level: float, *, higher_is_better: bool) -> Standing:
    """Tests each choice against the leader on all their runs, exactly as `compare` would.

    So a choice that was dropped comes back if the leader's later seeds no longer beat it.

    The runs that have a score flatter a choice whose others diverged. So it takes no part unless
    most have one, and it beats no choice that has kept a larger share of its runs.
    """
    finite = [{seed: x for seed, x in enumerate(runs) if math.isfinite(x)} for runs in scores]
    kept = [len(own) / len(runs) for own, runs in zip(finite, scores, strict=True)]
    scored = [i for i, share in enumerate(kept) if share > 0.5]
    if not scored:
        return Standing(None, [], [])
    leader = (max if higher_is_better else min)(scored, key=lambda i: fmean(finite[i].values()))

    def is_beaten(choice: int) -> bool:
        gap = difference(finite[choice], finite[leader])
        (verdict,) = decide([gap], higher_is_better=higher_is_better, level=level)
        return verdict == "worse" and kept[leader] >= kept[choice]

    beaten = [i for i in scored if i != leader and is_beaten(i)]
    return Standing(leader, [i for i in scored if i not in beaten], beaten)


def next_counts(
    counts: Sequence[int], contenders: Sequence[int], sizes: Sequence[int]
) -> list[int]:
    """How many seeds each choice has after the next round. They stay the same once it is over."""
    if len(contenders) < 2:
        return list(counts)
    return [
        next((size for size in sizes if size > count), count) if choice in contenders else count
        for choice, count in enumerate(counts)
    ]


class DecisionSettings(Section):
    """The keys of `hydra.sweeper` for until_decided."""

    min_seeds: Annotated[Count, Field(ge=2)]
    seeds_per_round: Count
    max_seeds: JobCount


class _Race(NamedTuple):
    """The choices of one task, and how they stand."""

    choices: list[Choice]
    metric: Metric | None
    scores: list[list[float]]
    standing: Standing


def first_round(composer: Composer) -> SweepPlan:
    """Plans every job of the budget, and keeps all but the first round's in reserve."""
    settings = composer.settings(DecisionSettings)
    for item in composer.arguments:
        if item.key_or_group in _REPEATS and item.is_sweep_override():
            raise UserError(
                f"{item.key_or_group}: until_decided repeats each choice on seeds of its own; "
                "give one value, and set the budget with hydra.sweeper.max_seeds"
            )
    choices = composer.grid()
    if len(choices) < 2:
        raise UserError("until_decided needs two choices or more, such as agent=td3,sac")
    check_size(len(choices) * settings.max_seeds)
    as_given = composer.jobs(choices)
    labels = [job.label for job in as_given]
    if len(labels) > len(set(labels)):
        raise UserError(f"{max(labels, key=labels.count)} is listed twice; give each choice once")
    check_validation(as_given)
    per, tasks = _tasks(as_given)
    looks, level = _design(settings, rivals=len(choices) - len(set(tasks)))
    jobs = composer.on_seeds(choices, as_given[0].config.get("seed"), settings.max_seeds)
    _refuse_changing_folds(jobs[:: len(choices)])
    decision = Decision(
        metric=None,
        level=level,
        looks=looks,
        per=per,
        choices=[
            Choice(
                label=label, task=tasks[i], folders=[job.folder for job in jobs[i :: len(choices)]]
            )
            for i, label in enumerate(labels)
        ],
    )
    width = len(choices) * looks[0]
    return composer.plan(jobs[:width], reserve=jobs[width:], decision=decision)


def next_round(sweep: SweepFolder, plan: SweepPlan) -> SweepPlan:
    """The plan with further seeds for the choices that have not lost, if it is still undecided."""
    assert plan.decision
    races, wanted = list(_races(sweep, plan)), set()
    for choices, _, scores, standing in races:
        done = list(map(len, scores))
        counts = next_counts(done, standing.contenders, plan.decision.looks)
        for choice, count in zip(choices, counts, strict=True):
            wanted.update(choice.folders[:count])
    metric = races[0].metric
    decision = plan.decision.model_copy(update={"metric": metric and metric.name})
    jobs = [*plan.jobs, *(job for job in plan.reserve if job.folder in wanted)]
    reserve = [job for job in plan.reserve if job.folder not in wanted]
    return plan.model_copy(update={"jobs": jobs, "reserve": reserve, "decision": decision})


def conclusion(sweep: SweepFolder, plan: SweepPlan) -> str | None:
    """For each task a table of its choices and the answer, or None if no choice has a score."""
    races = list(_races(sweep, plan))
    if all(race.standing.leader is None for race in races):
        return None
    answers = "\n\n".join(f"{_table(race)}\n{_answer(race)}" for race in races)
    return f"{answers}\nIt took {len(plan.jobs)} of at most {len(plan.all_jobs)} runs."


def _tasks(choices: Sequence[Job]) -> tuple[list[str], list[str]]:
    """The keys that tell the tasks apart, and a name for each choice's task."""
    for keys in (*TASK_KEYS, *_VARIANTS), TASK_KEYS:
        tasks = tasks_of(choices, keys)
        names = [" ".join(map("=".join, task.items())) for task in tasks]
        if min(map(names.count, names)) > 1:
            return list(tasks[0]), names
    raise UserError(
        f"until_decided decides within each task, and {min(names, key=names.count)} has only one "
        "choice; sweep a setting too, such as optimizer=adam,sgd, or use a grid"
    )


def _refuse_changing_folds(seeds: Sequence[Job]) -> None:
    """Folds of several splits share their data, so they are not the independent runs we test."""
    has_folds = flatten(seeds[0].config).get("data.fold") is not None
    if has_folds and any(tasks_of(seeds, ("data.split_seed", "data.fold"))):
        raise UserError(
            "data.fold: each seed would get other folds, and until_decided cannot count those; "
            "give data.fold and data.split_seed one value each, or sweep the folds in a grid"
        )


def _design(settings: DecisionSettings, rivals: int) -> tuple[list[int], float]:
    if settings.max_seeds < settings.min_seeds:
        raise UserError(
            f"hydra.sweeper.max_seeds: must be at least min_seeds, which is {settings.min_seeds}"
        )
    looks = seeds_at_looks(settings.min_seeds, settings.seeds_per_round, settings.max_seeds)
    level = level_of_a_look(looks, rivals, LEVEL)
    if lucky_split(settings.max_seeds, settings.max_seeds) > level:
        raise UserError(
            f"hydra.sweeper.max_seeds: {settings.max_seeds} seeds could never decide between "
            "so many choices; raise it"
        )
    return looks, level


def _races(sweep: SweepFolder, plan: SweepPlan) -> Iterator[_Race]:
    assert plan.decision
    jobs = {job.folder: job for job in plan.jobs}
    for task in dict.fromkeys(choice.task for choice in plan.decision.choices):
        choices = [choice for choice in plan.decision.choices if choice.task == task]
        seeds = [[jobs[name] for name in choice.folders if name in jobs] for choice in choices]
        metric = common_metric(sweep.run(job) for own in seeds for job in own)
        scores = [[reported_score(sweep, job, metric) for job in own] for own in seeds]
        higher = metric is None or metric.higher_is_better
        found = standing(scores, plan.decision.level, higher_is_better=higher)
        yield _Race(choices, metric, scores, found)


def _table(race: _Race) -> str:
    standing = race.standing
    verdicts = dict.fromkeys(standing.contenders, "undecided")
    verdicts |= dict.fromkeys(standing.beaten, "worse")
    if standing.winner is not None:
        verdicts[standing.winner] = "best"
    rows = [("choice", race.metric.name if race.metric else "", "seeds", "")]
    for i, (choice, runs) in enumerate(zip(race.choices, race.scores, strict=True)):
        finite = list(filter(math.isfinite, runs))
        seeds = str(len(runs)) if len(finite) == len(runs) else f"{len(finite)} of {len(runs)}"
        mean = f"{fmean(finite):.4g}" if finite else ""
        rows.append((choice.label, mean, seeds, verdicts.get(i, "failed")))
    return table(rows, "<>><")


def _answer(race: _Race) -> str:
    choices, metric, scores, standing = race
    if metric is None or standing.leader is None:
        return "Nothing was compared: no choice has a score for most of its runs."
    leader = choices[standing.leader].label
    if standing.winner is not None:
        means = [
            fmean(filter(math.isfinite, scores[i])) for i in (standing.winner, *standing.beaten)
        ]
        gap = min(abs(mean - means[0]) for mean in means[1:])
        return f"Decided: {leader} is the best, and leads by {gap:.3g} in {metric.name}."
    if len(standing.contenders) == 1:
        return f"Nothing was compared: only {leader} has a score for most of its runs."
    tied = " and ".join(choices[i].label for i in standing.contenders)
    return f"Undecided: {len(scores[standing.leader])} seeds each do not tell {tied} apart."
