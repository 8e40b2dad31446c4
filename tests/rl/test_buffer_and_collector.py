"""A sampler, a buffer and a collector of the user's own."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import holdover
from holdover import UserError, rl


def reward_as_extra(nets, batch, key):
    q, target = nets.td
    return jnp.square(q - target).sum(0), {"reward": batch.reward, "weight": batch.weight}


def newest(steps, count, key):
    return jnp.full(count, steps.size - 1), jnp.full(count, 0.5)


@dataclass(frozen=True, kw_only=True)
class Bonus(rl.Buffer):
    def sample(self, state, key):
        batch, draw = super().sample(state, key)
        return batch._replace(reward=batch.reward + 100), draw


@dataclass(frozen=True, kw_only=True)
class Steady(rl.Collector):
    def exploring(self, rng, steps):
        return lambda propose, step, mask: np.full(1, step / 10)


@dataclass(frozen=True, kw_only=True)
class Windowed(rl.Buffer):
    window: int = 4


class Twice(rl.Buffer):
    def rows_of(self, episode):
        rows, frames = super().rows_of(episode)
        return jax.tree.map(lambda column: np.concatenate([column, column]), rows), frames


def test_each_part_is_replaced_from_outside(tiny):
    parts = {"sampler": newest, "buffer": Bonus, "collector": Steady}
    agent = rl.ddpg(hidden=[4], critic_loss=reward_as_extra)
    settings = (
        *(each for each in tiny if "agent" not in each),
        "rl.cycles_per_epoch=1",
        "replay.capacity=15",
    )
    run = holdover.train(*settings, agent=agent, **parts)
    rows, last = run.replay.rows, run.metrics.iloc[-1]
    assert rows.action[:, 0] == pytest.approx(rows.earlier / 10)
    assert (last.reward, last.weight) == pytest.approx((rows.reward[19 % 15] + 100, 0.5))
    assert run.config.replay.buffer.given == "Bonus"


@pytest.mark.parametrize(
    ("settings", "objects", "message"),
    [
        ([], {"sampler": lambda steps, count, key: jnp.zeros(count)}, "must return 16 integers"),
        (["replay.prioritized=true"], {"sampler": newest}, "no effect beside replay.sampler"),
        ([], {"buffer": Twice}, "one row for each step"),
        ([], {"collector": partial(Steady, random_actions=0.9)}, "random_actions would have no"),
        ([], {"buffer": Windowed}, "window would have no effect"),
        ([], {"buffer": Steady}, "subclass of holdover.rl.Buffer"),
    ],
)
def test_a_part_that_does_not_fit_gets_one_line(settings, objects, message, tiny):
    with pytest.raises(UserError, match=message):
        holdover.train(*tiny, *settings, **objects)
