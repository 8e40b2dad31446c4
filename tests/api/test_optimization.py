"""The `schedule` and `optimizer` groups, from overrides to updates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from holdover import schedules
from holdover.config.compose import compose
from holdover.config.optimization import build_optimizer
from holdover.config.schema import validate
from holdover.tasks.reinforce.config import ReinforceConfig

PARAMS = {
    "dense": {"kernel": jnp.full((2, 2), 2.0), "bias": jnp.full(2, 2.0)},
    "norm": {"scale": jnp.full(2, 2.0)},
    "embed": {"embedding": jnp.full((2, 2), 2.0)},
}


def configured(*overrides):
    """Ten epochs of 100 updates."""
    config = validate(ReinforceConfig, compose(["epochs=10", *overrides])).with_lengths(100)
    return config.schedule, build_optimizer(config.optimizer, config.schedule)


def descend(optimizer, gradient, steps=1):
    params, state = PARAMS, optimizer.init(PARAMS)
    for step in range(steps):
        grads = jax.tree.map(lambda x: jnp.full_like(x, gradient), params)
        params, state = optimizer.apply(params, grads, state, step)
    return params


@pytest.mark.parametrize("length", ["200", "2epochs", "2 epochs", "2ep", "20%", "2e2"])
def test_a_length_is_updates_epochs_or_a_share(length):
    schedule, optimizer = configured("schedule=step", f"schedule.stepsize={length}")
    assert schedule.stepsize == 200
    assert optimizer.rate(200) == optimizer.rate(199) / 2


def test_lengths_inside_a_list_and_parts_of_epochs():
    overrides = ("schedule.stepvalues=[1.5epochs,300,90%]", "schedule.warmup=0.5epochs")
    schedule, _ = configured("schedule=multistep", *overrides)
    assert (schedule.stepvalues, schedule.warmup) == ((150, 300, 900), 50)


@pytest.mark.parametrize("name", [name for name in schedules.__all__ if name != "fixed"])
def test_each_default_keeps_the_experiments_rate_and_decays_over_the_run(name):
    _, optimizer = configured("experiment=pendulum", f"schedule={name}", "schedule.base_lr=2")
    rates = np.array([optimizer.rate(t) for t in (0, 300, 600, 999)])
    assert rates[0] == pytest.approx(2, rel=0.01)
    assert (np.diff(rates) <= 0).all()
    assert rates[1] > 0.6
    assert 0 < rates[-1] < 0.4


@pytest.mark.parametrize("name", schedules.__all__)
def test_past_the_horizon_the_last_rate_is_held(name):
    _, optimizer = configured(f"schedule={name}")
    assert optimizer.rate(999) == optimizer.rate(1000) == optimizer.rate(10**6)


@pytest.mark.parametrize("name", ["sgd", "nesterov", "adam", "adamw"])
def test_with_zero_gradient_weight_decay_moves_only_kernels(name):
    _, optimizer = configured(f"optimizer={name}", "optimizer.weight_decay=0.5")
    params = descend(optimizer, gradient=0.0)
    moved = jax.tree.map(lambda new: bool((new != 2).any()), params)
    assert moved == {
        "dense": {"kernel": True, "bias": False},
        "norm": {"scale": False},
        "embed": {"embedding": False},
    }
    # The gradient gains 0.5 * 2 = 1; Nesterov looks 0.9 further, and Adam's first step is a sign.
    shift = {"sgd": 1, "nesterov": 1.9, "adam": 1, "adamw": 1}[name] * 0.001
    np.testing.assert_allclose(params["dense"]["kernel"], 2 - shift, rtol=1e-6)


def test_adamw_decouples_its_decay_and_adam_does_not():
    def shift(name):
        _, optimizer = configured(f"optimizer={name}", "optimizer.weight_decay=2")
        return 2 - descend(optimizer, gradient=1.0)["dense"]["kernel"][0, 0]

    assert shift("adam") == pytest.approx(0.001, rel=1e-3)
    assert shift("adamw") == pytest.approx(0.001 * (1 + 2 * 2), rel=1e-3)


def test_clipping_bounds_the_global_norm():
    _, optimizer = configured("optimizer=sgd", "optimizer.clip_norm=3", "schedule.base_lr=1")
    shifts = np.concatenate([2 - x.ravel() for x in jax.tree.leaves(descend(optimizer, 100.0))])
    assert np.linalg.norm(shifts) == pytest.approx(3)


def test_momentum_accumulates():
    _, optimizer = configured("optimizer=sgd", "optimizer.momentum=0.5", "schedule.base_lr=0.1")
    assert descend(optimizer, 1.0, steps=2)["norm"]["scale"][0] == pytest.approx(2 - 0.1 - 0.15)
