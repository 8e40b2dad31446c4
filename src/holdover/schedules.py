"""Learning-rate policies as optax schedules, under the names that Caffe's solver gives them.

Each counts optimiser updates from t = 0, and takes `warmup`: that many updates over which the
rate rises linearly from 0. Lengths and milestones count from the start, warm-up included.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from holdover.errors import UserError

__all__ = ["cosine", "exp", "fixed", "inv", "multistep", "piecewise", "poly", "sigmoid", "step"]


def fixed(base_lr: float, *, warmup: int = 0) -> optax.Schedule:
    """base_lr"""
    return _warmed(optax.constant_schedule(base_lr), warmup)


def step(base_lr: float, gamma: float, stepsize: int, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * gamma ** floor(t / stepsize)"""
    _require(stepsize >= 1, f"stepsize must be at least 1, not {stepsize}")
    _require(gamma > 0, f"gamma must be above 0, not {gamma}")
    return _warmed(optax.exponential_decay(base_lr, stepsize, gamma, staircase=True), warmup)


def exp(base_lr: float, gamma: float, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * gamma ** t"""
    _require(gamma > 0, f"gamma must be above 0, not {gamma}")
    # In float32 a gamma near 1 loses most of its digits, so optax gets the decay of many steps.
    span = math.ceil(0.1 / max(abs(1 - gamma), 1e-9))
    return _warmed(optax.exponential_decay(base_lr, span, gamma**span), warmup)


def inv(base_lr: float, gamma: float, power: float, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * (1 + gamma * t) ** -power"""
    _require(gamma >= 0, f"gamma must be at least 0, not {gamma}")
    return _warmed(lambda t: base_lr * jnp.power(1 + gamma * t, -power), warmup)


def multistep(
    base_lr: float, gamma: float, stepvalues: Sequence[int], *, warmup: int = 0
) -> optax.Schedule:
    """base_lr * gamma ** k, where k counts the `stepvalues` that t has reached"""
    _require(gamma > 0, f"gamma must be above 0, not {gamma}")
    scales = {boundary: gamma**count for boundary, count in Counter(stepvalues).items()}
    return _warmed(optax.piecewise_constant_schedule(base_lr, scales), warmup)


def poly(base_lr: float, power: float, max_iter: int, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * (1 - t / max_iter) ** power, then 0. The decay starts after the warm-up."""
    _require(power > 0, f"power must be above 0, not {power}")
    decay = optax.polynomial_schedule(base_lr, 0.0, power, _decay_steps(max_iter, warmup), warmup)
    # Compiled, 1 - t / max_iter can end just below 0, and its root is NaN.
    return _warmed(lambda t: jnp.where(t < max_iter, decay(t), 0.0), warmup)


def sigmoid(base_lr: float, gamma: float, stepsize: int, *, warmup: int = 0) -> optax.Schedule:
    """base_lr / (1 + exp(-gamma * (t - stepsize))). It falls only for gamma < 0."""
    return _warmed(lambda t: base_lr * jax.nn.sigmoid(gamma * (t - stepsize)), warmup)


def cosine(
    base_lr: float, max_iter: int, min_lr: float = 0.0, *, warmup: int = 0
) -> optax.Schedule:
    """Half a cosine from base_lr after the warm-up to min_lr at max_iter, then min_lr."""
    _require(0 <= min_lr <= base_lr, f"min_lr must lie between 0 and base_lr, not {min_lr}")
    floor = min_lr / base_lr if min_lr else 0.0
    decay = optax.cosine_decay_schedule(base_lr, _decay_steps(max_iter, warmup), floor)
    return _warmed(lambda t: decay(jnp.maximum(t - warmup, 0)), warmup)


def piecewise(
    base_lr: float, stepvalues: Sequence[int], rates: Sequence[float], *, warmup: int = 0
) -> optax.Schedule:
    """base_lr, then rates[k] from stepvalues[k] on"""
    _require(len(rates) == len(stepvalues), "rates must have one entry for each of stepvalues")
    in_order = all(a <= b for a, b in itertools.pairwise(stepvalues))
    _require(in_order, f"stepvalues must be in rising order, not {list(stepvalues)}")
    pieces = [optax.constant_schedule(rate) for rate in (base_lr, *rates)]
    return _warmed(optax.join_schedules(pieces, list(stepvalues)), warmup)


def _warmed(schedule: optax.Schedule, warmup: int) -> optax.Schedule:
    _require(warmup >= 0, f"warmup must be at least 0, not {warmup}")
    if not warmup:
        return schedule
    ramp = optax.linear_schedule(0.0, 1.0, warmup)
    return lambda t: ramp(t) * schedule(t)


def _decay_steps(max_iter: int, warmup: int) -> int:
    _require(max_iter >= 1, f"max_iter must be at least 1, not {max_iter}")
    _require(warmup <= max_iter, f"warmup must not exceed max_iter, but {warmup} > {max_iter}")
    return max(max_iter - warmup, 1)


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise UserError(f"schedule.{complaint}")
