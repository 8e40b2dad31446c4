"""Learning-rate policies as optax schedules, under the names that Caffe's solver gives them.

Each counts optimiser updates from t = 0. Lengths and milestones count from the start, so they
include the warm-up.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from holdover.core.ranges import AT_LEAST_ONE, FINITE, NON_NEGATIVE, POSITIVE
from holdover.errors import UserError

__all__ = ["cosine", "exp", "fixed", "inv", "multistep", "piecewise", "poly", "sigmoid", "step"]

_KEY = "schedule."


def fixed(base_lr: float, *, warmup: int = 0) -> optax.Schedule:
    """base_lr

    Args:
        base_lr: The rate before any decay.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    return _with_warmup(optax.constant_schedule(base_lr), warmup)


def step(base_lr: float, gamma: float, stepsize: int, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * gamma ** floor(t / stepsize)

    Args:
        base_lr: The rate before any decay.
        gamma: The factor of each drop.
        stepsize: The number of updates between drops.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    AT_LEAST_ONE.check(_KEY, stepsize=stepsize)
    POSITIVE.check(_KEY, gamma=gamma)
    return _with_warmup(optax.exponential_decay(base_lr, stepsize, gamma, staircase=True), warmup)


def exp(base_lr: float, gamma: float, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * gamma ** t

    Args:
        base_lr: The rate before any decay.
        gamma: The factor for each update.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    POSITIVE.check(_KEY, gamma=gamma)
    # A gamma near 1 is imprecise in float32, so optax is given the factor for `span` updates.
    span = math.ceil(0.1 / max(abs(1 - gamma), 1e-9))
    return _with_warmup(optax.exponential_decay(base_lr, span, gamma**span), warmup)


def inv(base_lr: float, gamma: float, power: float, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * (1 + gamma * t) ** -power

    Args:
        base_lr: The rate before any decay.
        gamma: The speed of the decay, for each update.
        power: The exponent.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup, gamma=gamma, power=power)
    return _with_warmup(lambda t: base_lr * jnp.power(1 + gamma * t, -power), warmup)


def multistep(
    base_lr: float, gamma: float, stepvalues: Sequence[int], *, warmup: int = 0
) -> optax.Schedule:
    """base_lr * gamma ** k, where k counts the `stepvalues` that t has reached

    Args:
        base_lr: The rate before any decay.
        gamma: The factor of each drop.
        stepvalues: The updates at which the rate drops.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    POSITIVE.check(_KEY, gamma=gamma)
    for boundary in stepvalues:
        NON_NEGATIVE.check(_KEY, stepvalues=boundary)
    scales = {boundary: gamma**count for boundary, count in Counter(stepvalues).items()}
    return _with_warmup(optax.piecewise_constant_schedule(base_lr, scales), warmup)


def poly(base_lr: float, power: float, max_iter: int, *, warmup: int = 0) -> optax.Schedule:
    """base_lr * (1 - t / max_iter) ** power, then 0. The decay starts after the warm-up.

    Args:
        base_lr: The rate before any decay.
        power: The exponent, which is 1 for a straight line.
        max_iter: The update at which the decay ends, counted with the warm-up.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    POSITIVE.check(_KEY, power=power)
    decay = optax.polynomial_schedule(base_lr, 0.0, power, _decay_steps(max_iter, warmup), warmup)
    # Under jit, 1 - t / max_iter can round to just below 0, whose fractional power is NaN.
    return _with_warmup(lambda t: jnp.where(t < max_iter, decay(t), 0.0), warmup)


def sigmoid(base_lr: float, gamma: float, stepsize: int, *, warmup: int = 0) -> optax.Schedule:
    """base_lr / (1 + exp(-gamma * (t - stepsize))). It falls only for gamma < 0.

    Args:
        base_lr: The rate before any decay.
        gamma: The steepness, for each update.
        stepsize: The update at which the rate is half of `base_lr`.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    FINITE.check(_KEY, gamma=gamma, stepsize=stepsize)
    return _with_warmup(lambda t: base_lr * jax.nn.sigmoid(gamma * (t - stepsize)), warmup)


def cosine(
    base_lr: float, max_iter: int, min_lr: float = 0.0, *, warmup: int = 0
) -> optax.Schedule:
    """Half a cosine from base_lr after the warm-up to min_lr at max_iter, then min_lr.

    Args:
        base_lr: The rate before any decay.
        max_iter: The update at which the decay ends, counted with the warm-up.
        min_lr: The final rate.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup, min_lr=min_lr)
    _require(min_lr <= base_lr, f"min_lr must lie between 0 and base_lr, not {min_lr}")
    floor = min_lr / base_lr if min_lr else 0.0
    decay = optax.cosine_decay_schedule(base_lr, _decay_steps(max_iter, warmup), floor)
    return _with_warmup(lambda t: decay(jnp.maximum(t - warmup, 0)), warmup)


def piecewise(
    base_lr: float, stepvalues: Sequence[int], rates: Sequence[float], *, warmup: int = 0
) -> optax.Schedule:
    """base_lr, then rates[k] from stepvalues[k] on

    Args:
        base_lr: The rate before any decay.
        stepvalues: The updates at which the rate changes, in rising order.
        rates: The rate from each of these updates on.
        warmup: The number of updates over which the rate rises linearly from 0.
    """
    NON_NEGATIVE.check(_KEY, base_lr=base_lr, warmup=warmup)
    _require(len(rates) == len(stepvalues), "rates must have one entry for each of stepvalues")
    for boundary, rate in zip(stepvalues, rates, strict=True):
        NON_NEGATIVE.check(_KEY, stepvalues=boundary, rates=rate)
    in_order = all(a <= b for a, b in itertools.pairwise(stepvalues))
    _require(in_order, f"stepvalues must be in rising order, not {list(stepvalues)}")
    pieces = [optax.constant_schedule(rate) for rate in (base_lr, *rates)]
    return _with_warmup(optax.join_schedules(pieces, list(stepvalues)), warmup)


def _with_warmup(schedule: optax.Schedule, warmup: int) -> optax.Schedule:
    if not warmup:
        return schedule
    ramp = optax.linear_schedule(0.0, 1.0, warmup)
    return lambda t: ramp(t) * schedule(t)


def _decay_steps(max_iter: int, warmup: int) -> int:
    AT_LEAST_ONE.check(_KEY, max_iter=max_iter)
    _require(warmup <= max_iter, f"warmup must not exceed max_iter, but {warmup} > {max_iter}")
    return max(max_iter - warmup, 1)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(_KEY + message)
