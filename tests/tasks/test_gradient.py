"""The task that all image tasks, and a user's `gradient_task`, are made of."""

import jax.numpy as jnp
import numpy as np

from holdover import tasks
from holdover.config.compose import compose
from holdover.core.clock import Clock


def test_an_iteration_holds_at_most_fifty_steps_and_ends_with_its_epoch():
    entries = compose(["~experiment", "batch_size=2"], None) | {"task": "mine"}
    setup = tasks.gradient_task(
        tasks.GradientConfig.model_validate(entries),
        tasks.Context(),
        init=lambda seed: {"params": {"w": jnp.zeros(())}},
        batch=lambda step: np.full(2, step, np.float32),
        loss=lambda variables, batch, key: (variables["params"]["w"], {}, {"seen": batch[0]}),
        evaluate=lambda variables, final: {},
        steps_per_epoch=53,
    )
    state, seen = setup.task.init(0), []
    for _ in range(3):
        state, log = setup.task.advance(state, Clock())
        seen.append(log.totals["seen"])
    assert setup.task.iterations_per_epoch == 2
    assert seen == [(sum(range(50)), 50), (50 + 51 + 52, 3), (sum(range(53, 103)), 50)]
