"""`hydra/sweeper=until_decided`: seeds in rounds, until one choice has beaten all the others."""

import math
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from holdover.comparison.statistics import difference, estimate
from holdover.comparison.verdicts import LEVEL, lucky_split
from holdover.config.schema import Count, Section
from holdover.errors import UserError
from holdover.report.tables import table
from holdover.runs.metrics import Metric
from holdover.sweeps import sequential
from holdover.sweeps.composing import Composer
from holdover.sweeps.grid import check_size, grid
from holdover.sweeps.plan import Choice, Decision, JobCount, SweepFolder, SweepPlan
from holdover.sweeps.scores import common_metric, scores_of
from holdover.sweeps.sequential import Standing

_REPEATS = ("seed", "data.split_seed", "data.fold")  # compare pools runs that differ in these


class DecisionSettings(Section):
    """The keys of `hydra.sweeper` for until_decided."""

    min_seeds: Annotated[Count, Field(ge=2)]
    seeds_per_round: Count
    max_seeds: JobCount


def first_round(composer: Composer) -> SweepPlan:
    """Plans every job of the budget, and keeps all but the first round's in reserve."""
    settings = composer.settings(DecisionSettings)
    for item in composer.arguments:
        if item.key_or_group in _REPEATS and item.is_sweep_override():
            raise UserError(
                f"{item.key_or_group}: until_decided repeats each choice on seeds of its own; "
                "give one value, and set the budget with hydra.sweeper.max_seeds"
            )
    choices = grid(composer.arguments)
    if len(choices) < 2:
        raise UserError("until_decided needs two choices or more, such as agent=td3,sac")
    check_size(len(choices) * settings.max_seeds)
    looks, level = _design(settings, len(choices))
    as_given = composer.jobs(choices)
    if len(labels := [job.label for job in as_given]) > len(set(labels)):
        raise UserError(f"{max(labels, key=labels.count)} is listed twice; give each choice once")
    for job in as_given:
        _refuse_changing_folds(job.config.get("data"))
    jobs = composer.on_seeds(choices, as_given[0].config.get("seed"), settings.max_seeds)
    decision = Decision(
        metric=None,
        level=level,
        looks=looks,
        choices=[
            Choice(label=label, folders=[job.folder for job in jobs[i :: len(choices)]])
            for i, label in enumerate(labels)
        ],
    )
    width = len(choices) * looks[0]
    return composer.plan(jobs[:width], reserve=jobs[width:], decision=decision)


def next_round(sweep: SweepFolder, plan: SweepPlan) -> SweepPlan:
    """The plan with further seeds for the choices that have not lost, if it is still undecided."""
    assert plan.decision
    choices, looks = plan.decision.choices, plan.decision.looks
    metric, scores, standing = _results(sweep, plan)
    counts = sequential.next_counts(list(map(len, scores)), standing.contenders, looks)
    wanted = {
        f for choice, count in zip(choices, counts, strict=True) for f in choice.folders[:count]
    }
    decision = plan.decision.model_copy(update={"metric": metric and metric.name})
    jobs = [*plan.jobs, *(job for job in plan.reserve if job.folder in wanted)]
    reserve = [job for job in plan.reserve if job.folder not in wanted]
    return plan.model_copy(update={"jobs": jobs, "reserve": reserve, "decision": decision})


def conclusion(sweep: SweepFolder, plan: SweepPlan) -> str | None:
    """A table of the choices and a sentence with the answer, or None if no choice has a score."""
    assert plan.decision
    labels = [choice.label for choice in plan.decision.choices]
    metric, scores, standing = _results(sweep, plan)
    if metric is None or standing.leader is None:
        return None
    rows = [("choice", metric.name, "seeds", ""), *_rows(labels, scores, standing)]
    leader = labels[standing.leader]
    if standing.winner is not None:
        finite = [list(filter(math.isfinite, runs)) for runs in scores]
        gap = min(
            abs(difference(finite[i], finite[standing.winner]).value) for i in standing.beaten
        )
        answer = (
            f"Decided: {leader} is the best, and leads by {gap:.3g} in {metric.name}. "
            f"It took {len(plan.jobs)} of at most {len(plan.all_jobs)} runs."
        )
    elif len(standing.contenders) == 1:
        answer = f"Nothing was compared: only {leader} has a score for most of its runs."
    else:
        tied = " and ".join(labels[i] for i in standing.contenders)
        answer = f"Undecided: {plan.decision.looks[-1]} seeds each do not tell {tied} apart."
    return f"{table(rows, '<>><')}\n{answer}"


def _refuse_changing_folds(data: object) -> None:
    """Folds of several splits share their data, so they are not the independent runs we test."""
    if isinstance(data, dict) and data.get("fold") is not None and data.get("split_seed") is None:
        raise UserError(
            "data.fold: each seed would get other folds, and until_decided cannot count those; "
            "give data.split_seed too, or sweep the folds in a grid"
        )


def _design(settings: DecisionSettings, choices: int) -> tuple[list[int], float]:
    if settings.max_seeds < settings.min_seeds:
        raise UserError(
            f"hydra.sweeper.max_seeds: must be at least min_seeds, which is {settings.min_seeds}"
        )
    looks = sequential.looks(settings.min_seeds, settings.seeds_per_round, settings.max_seeds)
    level = sequential.level_of_a_look(looks, choices, LEVEL)
    if lucky_split(settings.max_seeds, settings.max_seeds) > level:
        raise UserError(
            f"hydra.sweeper.max_seeds: {settings.max_seeds} seeds could never decide between "
            f"{choices} choices; raise it"
        )
    return looks, level


def _results(
    sweep: SweepFolder, plan: SweepPlan
) -> tuple[Metric | None, list[list[float]], Standing]:
    assert plan.decision
    jobs = {job.folder: job for job in plan.jobs}
    metric = common_metric(map(sweep.run, plan.jobs))
    scores = [
        scores_of(sweep, (jobs[folder] for folder in choice.folders if folder in jobs), metric)
        for choice in plan.decision.choices
    ]
    higher = metric is None or metric.higher_is_better
    return metric, scores, sequential.standing(scores, plan.decision.level, higher_is_better=higher)


def _rows(
    labels: list[str], scores: list[list[float]], standing: Standing
) -> Iterator[tuple[str, ...]]:
    verdicts = dict.fromkeys(standing.contenders, "undecided")
    verdicts |= dict.fromkeys(standing.beaten, "worse")
    if standing.winner is not None:
        verdicts[standing.winner] = "best"
    for i, (label, runs) in enumerate(zip(labels, scores, strict=True)):
        finite = list(filter(math.isfinite, runs))
        seeds = str(len(runs)) if len(finite) == len(runs) else f"{len(finite)} of {len(runs)}"
        mean = f"{estimate(finite).mean:.4g}" if finite else ""
        yield label, mean, seeds, verdicts.get(i, "failed")
