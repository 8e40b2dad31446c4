"""All use of Optuna: Hydra's ranges as its distributions, and asking its sampler for trials."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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

from holdover.errors import UserError
from holdover.sweeps.grid import count_values
from holdover.sweeps.plan import Trial

RANDOM_TRIALS = 8  # the sampler explores at random for this many, and then follows the scores
_DIGITS = 4  # of a sampled number, counted from the first in which the interval's ends differ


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
