import math

import jax
import numpy as np
import optax
import pytest

from holdover import UserError, schedules

STEPS = [0, 1, 99, 100, 101, 199, 200, 550, 999, 1000, 5000]

# Each policy beside its formula in Caffe's solver, in float64.
POLICIES = {
    "fixed": ({}, lambda t: 1),
    "step": ({"gamma": 0.5, "stepsize": 100}, lambda t: 0.5 ** (t // 100)),
    "exp": ({"gamma": 0.999}, lambda t: 0.999**t),
    "inv": ({"gamma": 0.01, "power": 0.75}, lambda t: (1 + 0.01 * t) ** -0.75),
    "multistep": (
        {"gamma": 0.1, "stepvalues": [100, 200, 200]},
        lambda t: 0.1 ** sum(value <= t for value in (100, 200, 200)),
    ),
    "poly": ({"power": 0.5, "max_iter": 1000}, lambda t: max(1 - t / 1000, 0) ** 0.5),
    "sigmoid": ({"gamma": -0.01, "stepsize": 500}, lambda t: 1 / (1 + math.exp(0.01 * (t - 500)))),
    "cosine": ({"max_iter": 1000}, lambda t: (1 + math.cos(math.pi * min(t / 1000, 1))) / 2),
    "piecewise": (
        {"stepvalues": [100, 200], "rates": [0.3, 0.0]},
        lambda t: 1 if t < 100 else 3 if t < 200 else 0,
    ),
}


@pytest.mark.parametrize("name", schedules.__all__)
def test_each_policy_follows_its_formula_called_plainly_and_under_jit(name):
    settings, formula = POLICIES[name]
    schedule = getattr(schedules, name)(base_lr=0.1, **settings)
    expected = [0.1 * formula(t) for t in STEPS]
    for call in (schedule, jax.jit(schedule)):
        np.testing.assert_allclose([call(t) for t in STEPS], expected, rtol=3e-5, atol=1e-8)


def test_inv_gives_the_rate_in_caffes_lenet_log():
    assert schedules.inv(0.01, gamma=1e-4, power=0.75)(100) == pytest.approx(0.00992565, abs=5e-9)


def test_exp_keeps_a_gamma_that_float32_would_round_to_one():
    assert schedules.exp(1.0, gamma=1 - 1e-8)(10**8) == pytest.approx(1 / math.e, rel=1e-5)
    assert schedules.exp(0.5, gamma=1.0)(10**8) == 0.5


def test_sigmoid_rises_for_a_positive_gamma():
    schedule = schedules.sigmoid(1.0, gamma=0.1, stepsize=50)
    assert schedule(0) < schedule(50) == 0.5 < schedule(100)


@pytest.mark.parametrize("policy", [schedules.cosine, lambda lr, **k: schedules.poly(lr, 1, **k)])
def test_the_length_includes_the_warm_up(policy):
    schedule = policy(2.0, max_iter=1000, warmup=100)
    rates = [schedule(t) for t in (0, 50, 100, 550, 1000)]
    np.testing.assert_allclose(rates, [0, 1, 2, 1, 0], atol=1e-6)


def test_a_warm_up_moves_no_milestone():
    schedule = schedules.multistep(1.0, 0.1, [100], warmup=10)
    np.testing.assert_allclose([schedule(t) for t in (5, 99, 100)], [0.5, 1, 0.1], rtol=1e-6)


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize("name", schedules.__all__)
def test_a_very_short_schedule_is_finite_also_past_its_end(name, length):
    settings = dict(POLICIES[name][0])
    settings |= {key: length for key in ("stepsize", "max_iter") if key in settings}
    for warmup in range(length + 1):
        schedule = getattr(schedules, name)(0.1, **settings, warmup=warmup)
        rates = np.array([schedule(t) for t in (0, 1, 2, 3, 4, 10**9)])
        assert np.isfinite(rates).all()
        assert (rates >= 0).all()


def test_a_schedule_drives_a_plain_optax_optimizer():
    optimizer, x = optax.sgd(schedules.step(base_lr=0.1, gamma=0.5, stepsize=1)), 0.0
    state = optimizer.init(x)
    for _ in range(3):
        update, state = optimizer.update(np.float32(1), state)
        x += update
    assert x == pytest.approx(-0.175)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: schedules.step(0.1, 0.5, 0), "stepsize"),
        (lambda: schedules.exp(0.1, 0), "gamma"),
        (lambda: schedules.fixed(-0.1), "base_lr"),
        (lambda: schedules.fixed("1e-3"), "base_lr"),
        (lambda: schedules.sigmoid(0.1, np.nan, 5), "gamma"),
        (lambda: schedules.multistep(0.1, 0.5, [-1]), "stepvalues"),
        (lambda: schedules.piecewise(0.1, [5], [-1]), "rates"),
        (lambda: schedules.poly(0.1, 1, 0), "max_iter"),
        (lambda: schedules.cosine(0.1, 10, warmup=11), "warmup"),
        (lambda: schedules.cosine(0.1, 10, min_lr=1), "min_lr"),
        (lambda: schedules.piecewise(0.1, [5], []), "rates"),
        (lambda: schedules.piecewise(0.1, [5, 4], [1, 1]), "stepvalues"),
    ],
)
def test_impossible_settings_are_named(make, named):
    with pytest.raises(UserError, match=named):
        make()
