"""The task that all image tasks, and a user's `gradient_task`, are made of."""

import jax.numpy as jnp
import numpy as np
import pytest

from holdover import RunError, UserError, tasks
from holdover.config.compose import compose
from holdover.core.clock import Clock


def setup_of(loss, *overrides, typed=()):
    entries = compose(["~experiment", "batch_size=2", *overrides], None)
    return tasks.gradient_task(
        tasks.GradientConfig.model_validate(entries | {"task": "mine", "typed": typed}),
        tasks.Context(),
        init=lambda seed: {"params": {"w": jnp.zeros(())}},
        batch=lambda step: np.full(2, step, np.float32),
        loss=lambda variables, batch, key: (loss(variables["params"]["w"]), {}, {"seen": batch[0]}),
        evaluate=lambda variables, final: {},
        steps_per_epoch=53,
    )


def test_a_loss_that_is_not_finite_before_any_update_has_not_diverged():
    task = setup_of(jnp.log).task
    with pytest.raises(RunError, match="not finite on the first batch"):
        task.advance(task.init(0), Clock())


def test_weight_decay_that_reaches_no_parameter_is_refused():
    with pytest.raises(UserError, match="weight_decay has no effect"):
        setup_of(jnp.sum, "optimizer.weight_decay=0.1", typed=["optimizer.weight_decay"])


def test_an_iteration_holds_at_most_fifty_steps_and_ends_with_its_epoch():
    setup = setup_of(jnp.sum)
    state, seen = setup.task.init(0), []
    for _ in range(3):
        state, log = setup.task.advance(state, Clock())
        seen.append(log.totals["seen"])
    assert setup.task.iterations_per_epoch == 2
    assert seen == [(sum(range(50)), 50), (50 + 51 + 52, 3), (sum(range(53, 103)), 50)]
