"""`hydra/sweeper=search`: Optuna proposes trials in rounds, and the best is run on fresh seeds.

The study is built anew from sweep.json for each round, so a resumed search proposes exactly the
trials that an unbroken one would have.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from holdover.comparison.statistics import estimate
from holdover.config import user_code
from holdover.errors import UserError
from holdover.runs.metrics import Metric
from holdover.sweeps.checks import amended, check_validation
from holdover.sweeps.choices import Choices
from holdover.sweeps.composing import Composer, refuse_folders
from holdover.sweeps.grid import check_size, count_values, lines_of
from holdover.sweeps.plan import BEST, Job, Search, SearchSettings, SweepFolder, SweepPlan, Trial
from holdover.sweeps.scores import (
    PRUNED,
    TASK_KEYS,
    common_metric,
    curve,
    held_out_score,
    medians,
    on_test_set,
    tasks_of,
)

RANDOM_TRIALS = 8  # the sampler explores at random for this many, and then follows the scores
_DIGITS = 4  # of a sampled number, counted from the first in which the interval's ends differ

_NOT_STORED = ("run_dir=", "hydra.sweep.dir=", "hydra/launcher=", "hydra.launcher.")
_SPLIT_KEYS = ("data.split_seed", "data.fold")


@dataclass(frozen=True)
class Dimension:
    distribution: BaseDistribution
    text: Callable[[Any], str]  # a sampled value, as an override spells it
    extremes: list[Any]  # every choice, or the two ends of a range

    def holds(self, value: Any) -> bool:
        return not isinstance(self.distribution, IntDistribution) or value <= self.distribution.high


def ask(
    space: Mapping[str, Dimension],
    earlier: Sequence[Trial],
    count: int,
    seed: int,
    higher_is_better: bool,
) -> list[dict[str, Any]]:
    """Values for the next trials. They depend on nothing but the arguments."""
    distributions = {key: each.distribution for key, each in space.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_TRIALS,
        seed=int(np.random.SeedSequence([seed, len(earlier)]).generate_state(1)[0]),
        constant_liar=True,  # so that the trials of one round keep away from each other
    )
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # Optuna would announce each new study.
    study = optuna.create_study(
        sampler=sampler, direction="maximize" if higher_is_better else "minimize"
    )
    optuna.logging.set_verbosity(verbosity)
    for trial in earlier:
        if not all(space[key].holds(value) for key, value in trial.params.items()):
            continue  # A stored search may have tried a range's end, which is now left out.
        # The sampler ignores a failed trial, but learns to avoid one that was pruned with no score.
        is_complete = trial.state == "complete"
        told = optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=trial.score if is_complete else None,
            params=trial.params,
            distributions=distributions,
            intermediate_values={} if trial.score is None else {trial.epoch: trial.score},
        )
        study.add_trial(told)
    return [study.ask(distributions).params for _ in range(count)]


def dimension(override: Override) -> Dimension:
    """What a swept override stands for. A range or interval leaves out its end."""
    sweep, key = override.value(), override.key_or_group
    if not isinstance(sweep, IntervalSweep | RangeSweep):
        choices = list(dict.fromkeys(override.sweep_string_iterator()))
        return Dimension(CategoricalDistribution(choices), str, choices)
    is_log = "log" in sweep.tags
    if unknown := sweep.tags - {"log"}:
        raise UserError(f"{key}: a search knows the tag log, and not {min(unknown)}")
    low: Any = sweep.start
    if isinstance(sweep, IntervalSweep):
        end: Any = sweep.end
    elif is_log and sweep.step == 1:
        end = sweep.stop
    elif is_log:
        raise UserError(f"{key}: a range with a step cannot be tagged log; use an interval")
    else:
        return _steps(key, low, sweep.step, count_values(override))
    if not (math.isfinite(low) and math.isfinite(end) and low < end):
        raise UserError(f"{key}: {low} to {end} holds no values to search; give low, then high")
    if is_log and low <= 0:
        raise UserError(f"{key}: a range tagged log must start above 0, not at {low}")
    if isinstance(low, int) and isinstance(end, int):
        return Dimension(IntDistribution(low, end - 1, log=is_log), str, [low, end - 1])
    return _interval(low, end, is_log)


def _steps(key: str, start: float, step: float, count: int) -> Dimension:
    """Optuna samples the number of steps, which keeps their order and has no rounding errors."""
    if count == 0:
        raise UserError(f"{key}: this range holds no values to search")

    def text(steps: int) -> str:
        value = start + steps * step
        return str(value if isinstance(value, int) else float(f"{value:.12g}"))

    return Dimension(IntDistribution(0, count - 1), text, [0, count - 1])


def _interval(low: float, end: float, is_log: bool) -> Dimension:
    digits = _DIGITS + max(int(math.log10(max(abs(low), abs(end)) / (end - low))), 0)

    def text(value: float) -> str:
        """Rounded, so that a label is short and can be typed again."""
        rounded = float(f"{value:.{digits}g}")
        return str(rounded if low <= rounded < end else value)

    # A sample is never exactly `low`, so interval(0,1) suits a key that must be above 0.
    inside = [low + (end - low) * 1e-9, math.nextafter(end, low)]
    return Dimension(FloatDistribution(low, inside[1], log=is_log), text, inside)


class Searcher:
    """Turns Optuna's samples into jobs."""

    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        swept = [item for item in composer.arguments if item.is_sweep_override()]
        self._space = {item.key_or_group: dimension(item) for item in swept}
        if "seed" in self._space:
            raise UserError(
                "seed: a search would only find the luckiest; give one value, and set "
                "hydra.sweeper.fresh_seeds to repeat the best trial"
            )
        if not self._space:
            raise UserError(
                "the search has nothing to vary; give a range such as "
                "'schedule.base_lr=tag(log,interval(1e-4,1e-2))'"
            )

    @classmethod
    def resuming(cls, plan: SweepPlan, choices: Choices, *, trust: bool) -> Self:
        """Refuses if the config files no longer give the trials that the search has run."""
        assert plan.search
        config_dir = Path(plan.config_dir) if plan.config_dir else None
        searcher = cls(Composer(plan.search.overrides, config_dir, choices, trust=trust))
        params = {trial.folder: trial.params for trial in plan.search.trials}
        for number, job in enumerate(plan.jobs):
            if job.folder in params and not job.failure:
                (again,) = searcher._composer.jobs([searcher._lines(params[job.folder])], number)
                if searcher._checked(again, plan.amendments).config != job.config:
                    raise UserError(
                        f"the config files now give other settings for job {job.folder}; "
                        "bring back those that the search began with, or start a new one"
                    )
        return searcher

    def extremes(self) -> list[Job]:
        """Jobs with every choice and both ends of every range, in which to look for mistakes."""
        extremes = {key: each.extremes for key, each in self._space.items()}
        picks = [
            {key: values[min(i, len(values) - 1)] for key, values in extremes.items()}
            for i in range(max(map(len, extremes.values())))
        ]
        return self._composer.jobs([self._lines(params) for params in picks])

    def first_round(self) -> SweepPlan:
        composer = self._composer
        settings = composer.settings(SearchSettings)
        check_size(settings.n_trials + settings.fresh_seeds)
        self._check_scoring()
        overrides = [x for x in composer.overrides if not x.lstrip("+").startswith(_NOT_STORED)]
        search = Search(overrides=overrides, options=settings, trials=[])
        search, jobs = self._propose(search, [], [], higher_is_better=True)
        return composer.plan(jobs, width=len(search.trials), search=search)

    def next_round(self, sweep: SweepFolder, plan: SweepPlan) -> SweepPlan:
        """Records how the last round went, and adds further trials or else the fresh seeds."""
        assert plan.search
        search, jobs = plan.search, plan.jobs
        metric = common_metric(map(sweep.run, jobs))
        higher_is_better = metric is None or metric.higher_is_better
        # A round that only repeats earlier trials adds no job, so the next one follows at once.
        while len(jobs) == len(plan.jobs) and _is_running(search):
            search = _with_results(search, jobs, sweep, metric)
            best = _best(search.trials, metric)
            if not _is_spent(search):
                search, jobs = self._propose(search, jobs, plan.amendments, higher_is_better)
            elif best:
                jobs = [*jobs, *self._on_fresh_seeds(best, search, plan)]
        refuse_folders(jobs)
        by_epoch = {}
        if metric and search.options.prune and _is_running(search):
            complete = {trial.folder for trial in search.trials if trial.state == "complete"}
            curves = [curve(sweep, job, metric) for job in jobs if job.folder in complete]
            by_epoch = medians(curves)
        search = search.model_copy(update={"medians": by_epoch, "metric": metric})
        return plan.model_copy(update={"jobs": jobs, "search": search})

    def _check_scoring(self) -> None:
        """All trials and fresh seeds must be scored on the same sets, and have one to choose by."""
        extremes = self.extremes()
        check_validation(extremes)
        if keys := tasks_of(extremes, (*TASK_KEYS, *_SPLIT_KEYS))[0]:
            raise UserError(
                f"{min(keys)}: a search would only find the easiest; start a search for each value"
            )
        lines = self._lines({key: each.extremes[0] for key, each in self._space.items()})
        if keys := tasks_of(self._composer.on_seeds([lines], 0, 2), _SPLIT_KEYS)[0]:
            raise UserError(
                f"{min(keys)}: it follows the seed, so fresh seeds would be tested on images that "
                "chose the best trial; give it one value"
            )

    def _propose(
        self, search: Search, jobs: Sequence[Job], amendments: Sequence[str], higher_is_better: bool
    ) -> tuple[Search, list[Job]]:
        trials, jobs, settings = list(search.trials), list(jobs), search.options
        count = min(settings.n_jobs, settings.n_trials - len(trials))
        folders = {tuple(self._lines(trial.params)): trial.folder for trial in trials}
        for params in ask(self._space, search.trials, count, settings.seed, higher_is_better):
            lines = tuple(self._lines(params))
            if lines not in folders:
                (job,) = self._composer.jobs([lines], len(jobs))
                jobs.append(self._checked(job, amendments))
                folders[lines] = job.folder
            trials.append(Trial(params=params, folder=folders[lines]))
        return search.model_copy(update={"trials": trials}), jobs

    def _on_fresh_seeds(self, best: Trial, search: Search, plan: SweepPlan) -> list[Job]:
        seed = next(job.config["seed"] for job in plan.jobs if job.folder == best.folder)
        count = search.options.fresh_seeds
        jobs = self._composer.on_seeds([self._lines(best.params)], seed + 1, count)
        moved = (job.having(folder=f"{BEST}/{job.folder}") for job in jobs)
        return [self._checked(job, plan.amendments) for job in moved]

    def _lines(self, params: Mapping[str, Any]) -> list[str]:
        """The overrides of the trial with these sampled values."""
        if params.keys() != self._space.keys():
            raise UserError("the search's ranges no longer fit its trials; start a new search")
        sampled = {key: self._space[key].text(value) for key, value in params.items()}
        lines = [
            f"{item.get_key_element()}={sampled[item.key_or_group]}"
            if item.key_or_group in sampled
            else lines_of(item)[0]
            for item in self._composer.arguments
        ]
        return self._composer.applicable(lines)

    def _checked(self, job: Job, amendments: Sequence[str]) -> Job:
        """Validates a trial's job, and marks it as failed if its values do not go together."""
        user_code.require_trust(job.config, Path("the search"), trust=self._composer.trust)
        try:
            return amended(job, amendments)
        except UserError as error:
            return job.failed(str(error))


def conclusion(sweep: SweepFolder, plan: SweepPlan) -> str | None:
    """The best trial and its score on fresh seeds, or None if no trial is complete."""
    assert plan.search
    trials, metric = plan.search.trials, plan.search.metric
    best = _best(trials, metric)
    if metric is None or best is None:
        return None
    states = [trial.state for trial in trials]
    counts = ", ".join(f"{states.count(s)} {s}" for s in ("complete", "pruned", "failed"))
    label = next(job.label for job in plan.jobs if job.folder == best.folder)
    lines = [
        f"Of {len(trials)} trials ({counts}) the best is job {best.folder}: {label}",
        f"Its {metric.name} was {best.score:.4g}, which may flatter it, as the best of many.",
    ]
    fresh = [job for job in plan.jobs if not plan.search.is_trial(job)]
    if scored := [job for job in fresh if curve(sweep, job, metric)]:
        lines.append(_closing_score(sweep, scored, metric))
    if failed := len(fresh) - len(scored):
        lines.append(f"It failed on {failed} of the {len(fresh)} fresh seeds.")
    return "\n".join(lines)


def _closing_score(sweep: SweepFolder, fresh: Sequence[Job], metric: Metric) -> str:
    """Another seed has other episodes, but the same validation set, which chose the best trial."""
    subject = "it"
    if metric.name.startswith("val_"):
        subject = f"its {on_test_set(metric).name}"
        if not all(curve(sweep, job, on_test_set(metric)) for job in fresh):
            return "It has no test set, so score it on other data with `holdover eval`."
    mean, low, high = estimate([held_out_score(sweep, job, metric) for job in fresh])
    interval = "" if low is None else f" (95% interval over seeds {low:.4g} to {high:.4g})"
    return f"On {len(fresh)} fresh seed{'s' * (len(fresh) > 1)} {subject} is {mean:.4g}{interval}."


def _with_results(
    search: Search, jobs: Sequence[Job], sweep: SweepFolder, metric: Metric | None
) -> Search:
    by_folder = {job.folder: job for job in jobs}

    def ended(trial: Trial) -> Trial:
        job = by_folder[trial.folder]
        run = sweep.run(job)
        scores = curve(sweep, job, metric)
        epoch = max(scores, default=0)
        if not math.isfinite(scores.get(epoch, math.nan)):
            return trial.model_copy(update={"state": "failed"})
        state = "pruned" if run.info().get("stopped") == PRUNED else "complete"
        return trial.model_copy(update={"state": state, "score": scores[epoch], "epoch": epoch})

    trials = [ended(trial) if trial.state == "running" else trial for trial in search.trials]
    return search.model_copy(update={"trials": trials})


def _is_running(search: Search) -> bool:
    return any(trial.state == "running" for trial in search.trials)


def _is_spent(search: Search) -> bool:
    """A search also ends if all of its random trials have failed, as it has nothing to follow."""
    has_only_failed = all(trial.state == "failed" for trial in search.trials)
    count = len(search.trials)
    return count >= search.options.n_trials or (has_only_failed and count >= RANDOM_TRIALS)


def _best(trials: Sequence[Trial], metric: Metric | None) -> Trial | None:
    if metric is None:
        return None
    complete = [trial for trial in trials if trial.state == "complete"]
    return max(complete, key=lambda trial: metric.signed(trial.score or 0), default=None)
