"""The `schedule` and `optimizer` groups, which every task shares."""

import operator
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import jax
import numpy as np
import optax
from pydantic import Field, PlainValidator

from holdover import schedules
from holdover.config.objects import Objects, recorder
from holdover.config.parts import Part, one_of
from holdover.config.schema import Count, Decay, Flag, NonNegative, Positive, Real, Section
from holdover.errors import UserError, blame
from holdover.optimizers import OptaxOptimizer, Optimizer, kernels, regularized

_LENGTH = re.compile(r"(\d+\.?\d*|\.\d+) ?(%|epochs?|ep)")
_RATE_KEY = re.compile(r"schedule(\..+)?|agent\.\w+_lr")
_LENGTH_KEYS = ("warmup", "stepsize", "max_iter", "stepvalues")


def _length(value: Any) -> int | str:
    if isinstance(value, str) and _LENGTH.fullmatch(value):
        return value
    if type(value) in (int, float) and 0 <= value < 2**31 and value == int(value):
        return int(value)
    raise ValueError(f"{value!r} is not a length; give updates (500), epochs (2epochs) or 10%")


Length = Annotated[Any, PlainValidator(_length)]


class Schedule(Section):
    name: str
    base_lr: Positive
    warmup: Length
    horizon: Length

    def derived(self) -> dict[str, Any]:
        """Values for the keys left null, chosen so that the rate decays over the horizon."""
        return {}


class Step(Schedule):
    gamma: Positive
    stepsize: Length


class Exp(Schedule):
    gamma: Positive | None

    def derived(self) -> dict[str, Any]:
        return {"gamma": 0.1 ** (1 / self.horizon)}


class Inv(Schedule):
    gamma: NonNegative | None
    power: Positive

    def derived(self) -> dict[str, Any]:
        return {"gamma": 10 / self.horizon}


class Multistep(Schedule):
    gamma: Positive
    stepvalues: tuple[Length, ...]


class Poly(Schedule):
    power: Positive
    max_iter: Length


class Sigmoid(Schedule):
    gamma: Real | None
    stepsize: Length

    def derived(self) -> dict[str, Any]:
        return {"gamma": -10 / self.horizon}


class Cosine(Schedule):
    max_iter: Length
    min_lr: NonNegative


class Piecewise(Schedule):
    stepvalues: tuple[Length, ...]
    rates: tuple[NonNegative, ...] | None

    def derived(self) -> dict[str, Any]:
        return {"rates": tuple(self.base_lr / 10 ** (k + 1) for k in range(len(self.stepvalues)))}


class Plateau(Schedule):
    """A fixed rate, which a task cuts by `cutter` when its validation loss stalls."""

    gamma: Annotated[Positive, Field(lt=1)]
    patience: Count
    min_lr: NonNegative

    def cutter(self) -> optax.GradientTransformationExtraArgs:
        lowest = min(self.min_lr / self.base_lr, 1)
        return optax.contrib.reduce_on_plateau(self.gamma, self.patience, min_scale=lowest)


class OwnSchedule(Part):
    base_lr: Positive
    warmup: Length = 0
    horizon: Length = "100%"


class OptimizerSection(Section):
    name: str
    weight_decay: NonNegative
    clip_norm: Positive | None


class Sgd(OptimizerSection):
    momentum: Decay


class Adam(OptimizerSection):
    b1: Decay
    b2: Decay
    eps: Positive


class OwnOptimizer(Part):
    clip_norm: Positive | None = None
    # Older runs built it for a rate of 1, and scaled its updates. Only they store this key.
    unit_rate: Flag = Field(default=False, exclude_if=operator.not_)


ANY_SCHEDULE = one_of(
    {
        "fixed": Schedule,
        "step": Step,
        "exp": Exp,
        "inv": Inv,
        "multistep": Multistep,
        "poly": Poly,
        "sigmoid": Sigmoid,
        "cosine": Cosine,
        "piecewise": Piecewise,
        "plateau": Plateau,
    },
    OwnSchedule,
)
ANY_OPTIMIZER = one_of({"sgd": Sgd, "nesterov": Sgd, "adam": Adam, "adamw": Adam}, OwnOptimizer)


def resolve_lengths(
    schedule: Schedule | OwnSchedule, epochs: int, updates_per_epoch: int
) -> Schedule | OwnSchedule:
    """The same schedule in plain numbers, as config.yaml holds it."""

    def updates(length: Any, whole: int) -> Any:
        if isinstance(length, tuple):
            return tuple(updates(entry, whole) for entry in length)
        if not (match := _LENGTH.fullmatch(str(length))):
            return length
        amount, unit = float(match[1]), whole / 100 if match[2] == "%" else updates_per_epoch
        return max(round(amount * unit), 1) if amount else 0

    horizon = updates(schedule.horizon, epochs * updates_per_epoch)
    if not 0 < horizon < 2**31:
        raise UserError(f"schedule.horizon: must be 1 to 2**31 - 1 updates, not {horizon}")
    lengths = {key: updates(value, horizon) for key, value in schedule if key in _LENGTH_KEYS}
    schedule = schedule.model_copy(update={"horizon": horizon, **lengths})
    derived = schedule.derived() if isinstance(schedule, Schedule) else {}
    return schedule.model_copy(
        update={key: value for key, value in derived.items() if getattr(schedule, key) is None}
    )


def relative_lengths(schedule: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a plain `schedule` section whose values depend on the run's length."""
    if not _is_share(schedule.get("horizon", "100%")):
        return {}
    shares = {key: schedule[key] for key in _LENGTH_KEYS if _is_share(schedule.get(key))}
    derives_gamma = "name" in schedule and "gamma" in schedule and schedule["gamma"] is None
    derived = {"gamma": None} if derives_gamma else {}
    return {"horizon": schedule.get("horizon", "100%"), **shares, **derived}


def _is_share(length: Any) -> bool:
    if isinstance(length, list | tuple):
        return any(map(_is_share, length))
    match = _LENGTH.fullmatch(str(length))
    return match is not None and match[2] == "%" and float(match[1]) > 0


def build_optimizer(
    section: OptimizerSection | OwnOptimizer,
    schedule: Schedule | OwnSchedule,
    objects: Objects | None = None,
    typed: Sequence[str] = (),
) -> Optimizer:
    if not isinstance(schedule.horizon, int):
        raise UserError("task: call config.with_lengths(updates_per_epoch) before the optimiser")
    objects = objects or {}
    rates = _own_schedule(schedule, objects) if isinstance(schedule, Part) else _schedule(schedule)
    timing: dict[str, Any] = {"horizon": schedule.horizon, "base_lr": schedule.base_lr}
    if not isinstance(section, Part):
        return Optimizer(_transform(section), rates, **timing)
    make = section.resolve("optimizer", objects)
    if section.unit_rate:
        with blame(f"optimizer._target_: {section.label}"):
            transform = regularized(make(1.0), clip_norm=section.clip_norm, l2=0)
        return Optimizer(transform, rates, **timing)
    clipping = regularized(optax.identity(), clip_norm=section.clip_norm, l2=0)
    is_constant = type(schedule) is Schedule and not schedule.warmup
    # Replay priorities follow the horizon too, and a fixed rate is the nearest to no schedule.
    harmless = ("schedule.horizon", *["schedule"] * is_constant)
    keys = tuple(key for key in typed if _RATE_KEY.fullmatch(key) and key not in harmless)
    return OptaxOptimizer(clipping, rates, **timing, make=make, is_constant=is_constant, typed=keys)


def record_optimizer(make: Any, section: Any) -> dict[str, Any]:
    if not callable(make):  # It has its rate already, and would ignore the schedule.
        raise UserError(
            "optimizer: pass a function of the rate, such as optax.lion or "
            "partial(optax.sgd, momentum=0.9), and set the rate by 'schedule.base_lr=...'"
        )
    return recorder("clip_norm", "unit_rate")(make, section)


def record_schedule(thing: Any, section: Any) -> dict[str, Any]:
    """A ready optax schedule brings its own rates, so its highest stands as `base_lr`."""
    with blame("schedule: expected an optax schedule, or a function of base_lr that returns one"):
        if callable(thing(1)):
            return recorder("base_lr", "warmup", "horizon")(thing, section)
        highest = max(float(thing(step)) for step in np.geomspace(1, 1e6, 61).astype(int) - 1)
    return recorder("horizon")(thing, section) | {"base_lr": float(f"{highest:.4g}"), "warmup": 0}


# Equal sections give the very same functions, so that runs of one config share compiled code.
@lru_cache(maxsize=16)
def _schedule(schedule: Schedule) -> optax.Schedule:
    if isinstance(schedule, Plateau):
        return schedules.fixed(schedule.base_lr, warmup=schedule.warmup)
    return getattr(schedules, schedule.name)(**schedule.settings(without=("horizon",)))


@lru_cache(maxsize=16)
def _transform(section: OptimizerSection) -> optax.GradientTransformation:
    settings, l2 = section.settings(without=("weight_decay", "clip_norm")), section.weight_decay
    match section.name:
        case "adamw":
            transform, l2 = optax.adamw(1.0, **settings, weight_decay=l2, mask=kernels), 0.0
        case "adam":
            transform = optax.adam(1.0, **settings)
        case name:
            transform = optax.sgd(1.0, settings["momentum"] or None, nesterov=name == "nesterov")
    return regularized(transform, clip_norm=section.clip_norm, l2=l2)


def _own_schedule(own: OwnSchedule, objects: Objects) -> optax.Schedule:
    make = own.resolve("schedule", objects)
    with blame(f"schedule._target_: {own.label}"):
        is_ready = own.is_given and not callable(make(1))
        schedule = make if is_ready else make(own.base_lr)
        jax.eval_shape(schedule, 0)
    ramp = schedules.fixed(1.0, warmup=own.warmup)
    return lambda step: ramp(step) * schedule(step)
