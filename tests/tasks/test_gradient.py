"""The task that all image tasks, and a user's `gradient_task`, are made of."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from holdover import RunError, UserError, tasks
from holdover.config.compose import compose
from holdover.core.clock import Clock
from holdover.tasks.gradient_parts import part_of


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


@pytest.mark.parametrize(
    "batch",
    [
        lambda step, part="train": np.array([*part[:4]]),
        partial(lambda step, part: np.array([*part[:4]]), part="train"),
        partial(lambda part, step: np.array([*part[:4]]), "train"),
    ],
)
def test_a_part_to_which_the_user_has_given_a_value_is_left_alone(batch):
    assert "".join(part_of(batch, 4, index=0, count=1)(0)) == "trai"
    assert "".join(part_of(batch, 4, index=1, count=2)(0)) == "ai"


def test_a_part_without_a_default_gets_the_rows_of_its_process():
    assert list(part_of(lambda step, part: np.arange(4)[part], 4, index=1, count=2)(0)) == [2, 3]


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
