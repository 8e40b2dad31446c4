"""The `schedule` and `optimizer` groups, from overrides to updates."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import holdover
from holdover import UserError, schedules
from holdover.config.compose import compose
from holdover.config.optimization import OwnOptimizer, build_optimizer, relative_lengths
from holdover.config.schema import validate
from holdover.core.task import averaged
from holdover.tasks.gradient_step import GradientStep, Placement, compiled_start, compiled_step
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


def own(make, *overrides):
    """A user's optimiser on a cosine of 12 updates, and that schedule in plain optax."""
    overrides = overrides or ("schedule=cosine", "schedule.max_iter=12")
    schedule, _ = configured("schedule.base_lr=0.1", *overrides)
    section = OwnOptimizer(given="mine")
    return build_optimizer(section, schedule, {"optimizer": make})


COSINE = optax.cosine_decay_schedule(0.1, 12)
START = {"kernel": jnp.array([[1.0, -2.0], [0.5, 3.0]]), "bias": jnp.array([0.3, -1.0])}


def bowl(params):
    return sum(jnp.sum(jnp.cosh(x - 0.2)) for x in jax.tree.leaves(params)) / 10


def by_optax(transform):
    transform = optax.with_extra_args_support(transform)

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(bowl)(params)
        updates, state = transform.update(
            grad, state, params, value=value, grad=grad, value_fn=bowl
        )
        return optax.apply_updates(params, updates), state

    params, state = START, transform.init(START)
    for _ in range(8):
        params, state = step(params, state)
    return params


def by_holdover(optimizer, steps=range(8)):
    """The last parameters, and each update's `lr`."""

    @jax.jit
    def step(params, state, number):
        value, grads = jax.value_and_grad(bowl)(params)
        return optimizer.apply(params, grads, state, number, value=value, value_fn=bowl)

    params, state, rates = START, optimizer.init(START), []
    assert all(leaf.size for leaf in jax.tree.leaves(state))  # Orbax saves no empty array.
    for number in steps:
        params, state = step(params, jax.tree.map(np.asarray, state), number)  # as if resumed
        rates.append(optimizer.logged(state, number).get("lr"))
    return params, rates


def assert_same(found, expected):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-7), found, expected)


@pytest.mark.parametrize(
    "make",
    [
        optax.lion,
        optax.adafactor,
        optax.lars,
        optax.lbfgs,
        optax.contrib.dadapt_adamw,
        optax.contrib.prodigy,
        optax.contrib.momo,
        partial(optax.contrib.galore, rank=1),
        optax.contrib.schedule_free_adamw,
        partial(optax.noisy_sgd, key=0),
        lambda lr: optax.apply_if_finite(optax.adam(lr), 3),
    ],
)
def test_an_own_optimiser_takes_the_steps_of_plain_optax(make):
    params, rates = by_holdover(own(make))
    assert_same(params, by_optax(make(COSINE)))
    np.testing.assert_allclose(rates, COSINE(np.arange(8)), rtol=1e-5)


def test_accumulated_steps_log_the_rate_that_optax_applies():
    def make(lr):
        return optax.MultiSteps(optax.adam(lr), 2)

    params, rates = by_holdover(own(make))
    assert_same(params, by_optax(make(COSINE)))
    np.testing.assert_allclose(rates, COSINE(np.arange(8) // 2), rtol=1e-5)


def test_a_function_that_computes_with_its_rate_gets_each_updates():
    params, rates = by_holdover(own(lambda lr: optax.chain(optax.trace(0.9), optax.scale(-lr))))
    assert_same(params, by_optax(optax.sgd(COSINE, 0.9)))
    np.testing.assert_allclose(rates, COSINE(np.arange(8)), rtol=1e-5)


@pytest.mark.parametrize("make", [lambda lr: optax.adam(1e-3), optax.rprop])
def test_an_optimiser_whose_updates_ignore_the_rate_logs_none(make):
    params, rates = by_holdover(own(make))
    assert_same(params, by_optax(make(0.1)))
    assert rates == [None] * 8


@pytest.mark.parametrize(
    "make",
    [lambda lr: optax.adam(optax.cosine_decay_schedule(lr, 20)), lambda lr: optax.sgd(lr / 10)],
)
def test_an_optimiser_that_makes_another_rate_from_its_own_logs_none(make):
    params, rates = by_holdover(own(make, "schedule=fixed"))
    assert_same(params, by_optax(make(0.1)))
    assert rates == [None] * 8


def test_the_logged_rate_falls_on_a_plateau():
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=2, rtol=0.9)
    optimizer = own(lambda lr: optax.chain(optax.sgd(lr), plateau), "schedule=fixed")
    before, _ = by_holdover(optimizer, range(7))
    after, rates = by_holdover(optimizer)
    assert rates[-1] < 0.05
    assert_same(after, jax.tree.map(lambda x, g: x - rates[-1] * g, before, jax.grad(bowl)(before)))


@pytest.mark.parametrize("is_opaque", [False, True])
def test_sam_takes_the_steps_of_plain_optax(is_opaque):
    def make(lr):
        return optax.contrib.sam(optax.sgd(lr), optax.sgd(0.01), opaque_mode=is_opaque)

    params, state = START, make(COSINE).init(START)
    for _ in range(8):
        updates, state = make(COSINE).update(
            jax.grad(bowl)(params), state, params, grad_fn=lambda x, _: jax.grad(bowl)(x)
        )
        params = optax.apply_updates(params, updates)
    assert_same(by_holdover(own(make))[0], params)


@pytest.mark.parametrize("key", ["schedule.base_lr", "schedule", "agent.actor_lr"])
def test_a_typed_rate_that_the_optimiser_ignores_is_refused(key):
    def init(make):
        schedule, _ = configured("schedule=cosine")
        build_optimizer(OwnOptimizer(given="f"), schedule, {"optimizer": make}, [key]).init(START)

    init(optax.adam)
    with pytest.raises(UserError, match=f"{key} has no effect"):
        init(lambda lr: optax.adam(1e-3))


def test_a_schedule_free_optimiser_is_scored_at_its_average():
    make = optax.contrib.schedule_free_adamw
    step = GradientStep(
        lambda variables, batch, key: (bowl(variables["params"]), {}, {}),
        own(make),
        Placement.across(jax.devices()[:1]),
    )
    state = compiled_start(step)({"params": START, "batch_stats": {"mean": jnp.ones(2)}})
    params, moments = START, make(COSINE).init(START)
    for _ in range(4):
        state, _, _ = compiled_step(step)(state, None, np.uint32(0))
        updates, moments = make(COSINE).update(jax.grad(bowl)(params), moments, params)
        params = optax.apply_updates(params, updates)
    assert_same(state.model["params"], params)
    expected = optax.contrib.schedule_free_eval_params(moments, params)
    assert_same(averaged(state.model)["params"], expected)


def test_a_function_that_branches_on_its_rate_needs_a_fixed_one():
    def make(lr):
        return optax.sgd(optax.warmup_cosine_decay_schedule(0, lr / 1, 2, 8))

    params, rates = by_holdover(own(make, "schedule=fixed"))
    assert_same(params, by_optax(make(0.1)))
    assert rates == [None] * 8
    with pytest.raises(UserError, match="can follow no schedule"):
        own(make).init(START)


def test_an_optimiser_that_needs_more_than_the_loss_is_refused():
    with pytest.raises(UserError, match="optimizer: it cannot take a step"):
        own(lambda lr: optax.lookahead(optax.sgd(lr), 2, 0.5)).init(START)


def test_a_network_that_sits_out_updates_keeps_up_with_the_schedule_at_its_own_rate():
    _, rates = by_holdover(own(optax.adam).at_rate(0.3), steps=[0, 2, 4, 6])
    np.testing.assert_allclose(rates, 3 * COSINE(np.array([0, 2, 4, 6])), rtol=1e-5)


def test_a_stored_runs_optimiser_is_still_built_for_a_rate_of_one():
    schedule, _ = configured("schedule=cosine", "schedule.max_iter=12", "schedule.base_lr=0.1")
    section, make = OwnOptimizer(given="mine", unit_rate=True), optax.contrib.dadapt_adamw
    params, _ = by_holdover(build_optimizer(section, schedule, {"optimizer": make}))
    assert_same(params, by_optax(optax.chain(make(1.0), optax.scale_by_schedule(COSINE))))


@pytest.mark.parametrize(
    ("overrides", "relative"),
    [
        (["schedule=fixed"], {"horizon": "100%"}),
        (["schedule=cosine", "schedule.warmup=2epochs"], {"horizon": "100%", "max_iter": "100%"}),
        (["schedule=poly", "schedule.max_iter=500"], {"horizon": "100%"}),
        (["schedule=exp"], {"horizon": "100%", "gamma": None}),
        (["schedule=cosine", "schedule.horizon=3epochs"], {}),
    ],
)
def test_only_shares_of_the_run_depend_on_its_length(overrides, relative):
    assert relative_lengths(compose(overrides)["schedule"]) == relative


def test_an_agent_logs_the_critics_rate_and_none_that_was_ignored(tiny):
    settings = (*tiny, "agent=td3", "epochs=1")
    own_rate = ("schedule=poly", "agent.critic_lr=0.012")
    log = holdover.train(*settings, *own_rate, optimizer=optax.contrib.momo).metrics
    assert log.lr[0] == pytest.approx(0.012 * (1 - 11 / 12), rel=1e-4)
    assert "lr" not in holdover.train(*settings, optimizer=lambda lr: optax.adam(1e-3)).metrics


def test_a_model_too_large_to_fit_is_refused_from_its_shapes(tiny, cli):
    assert "too large" in cli("train", *tiny, "agent.hidden=[1000000,1000000]").refusal()
