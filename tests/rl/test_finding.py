"""The options that help an agent to find the object: imitation, the value floor and patience."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from holdover import rl
from holdover.rl.driver import Driver
from holdover.rl.envs.environments import Episode, play
from holdover.rl.hindsight.wrappers import Imitation, ValueFloor

KEY = jax.random.key(0)
LINE = ("env.id=Line-v0", "replay.her=future", "agent.gamma=0.5", "agent.normalize=false")
LINE += ("agent.imitate_for=100", "agent.value_floor=true", "batch_size=500")


def holding(task, *walks):
    """A state whose replay holds these walks along the line, each towards the goal 9."""
    episodes = [
        Episode(
            np.float32([[x, 9, x] for x in walk]),
            np.full((len(walk) - 1, 1), 0.2, np.float32),
            -np.ones(len(walk) - 1),
            terminated=False,
            success=None,
            infos=[],
        )
        for walk in walks
    ]
    return task.cycle.store(task.init(0), episodes)


def test_only_the_steps_before_a_move_are_imitated_and_ever_less(task_of):
    task = task_of(*LINE)
    state = holding(task, [0, 0, 0.1, 0.5, 0.5], [3, 3, 3.1], [5, 5, 5, 6])
    leads = np.array([1, 1, 0, 0, 0, 0, 1, 1, 0])
    sample = jax.jit(task.cycle.sample)
    for step, weight in (0, 100), (50, 100 / 4), (100, 0), (300, 0):
        learning = state.trainer.learning.replace(step=jnp.int32(step))
        later = state.replace(trainer=state.trainer.replace(learning=learning))
        batch, draw = sample(later, KEY)
        assert_allclose(batch.imitation, weight * leads[draw.slots])


def test_imitation_aims_at_three_times_the_action_beside_any_actor_loss(task_of):
    task = task_of(*LINE, "agent=ddpg", "schedule.base_lr=0.02", "agent.imitate_for=0")
    agent, spaces = task.cycle.driver.algorithm.inner, task.cycle.driver.spaces
    indifferent = replace(agent, actor_loss=lambda nets, batch, key: (0 * batch.reward, {}))
    imitating = Imitation.of(indifferent, task.cycle.buffer.hindsight, updates=10**6)
    cycle = replace(task.cycle, driver=Driver(imitating, spaces), updates=300)
    state, *_ = cycle.learn(holding(task, [0, 0, 1]), np.uint32(0))
    at_the_start = jnp.float32([0, 9, 0])
    assert jax.jit(agent.model.apply)(state.model, at_the_start)[0] == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("agent", ["ddpg", "sac"])
def test_imitation_adds_no_product_to_an_update_and_changes_no_action(agent, task_of):
    task = task_of(*LINE, f"agent={agent}", "agent.value_floor=false")
    batch, _ = jax.jit(task.cycle.sample)(holding(task, [0, 0, 1]), KEY)

    def actions(nets, batch, key):
        asked = [
            nets.pi,
            nets.act(batch.next_observation, key),
            nets.act(batch.observation, jax.random.fold_in(key, 1)),
            nets.target.act(batch.observation, key),
        ]
        shown = {f"action_{n}": action[:, 0] for n, (action, _) in enumerate(asked)}
        return asked[0][0].sum(-1), shown

    plain = replace(task.cycle.driver.algorithm.inner, actor_loss=actions)
    imitating = Imitation.of(plain, task.cycle.buffer.hindsight, updates=100).inner
    variables, state = Driver(plain, task.cycle.driver.spaces).init(KEY)
    state = state.replace(targets=jax.tree.map(jnp.negative, state.targets))
    products, logs = [], []
    for side in plain, imitating:
        update = jax.jit(side.update).trace(variables, state, batch, KEY)
        products.append(str(update.jaxpr).count("dot_general"))
        logs.append(update.lower().compile()(variables, state, batch, KEY)[2])
    assert products[0] == products[1] > 0
    for name in (f"action_{n}" for n in range(4)):
        assert_allclose(logs[1][name], logs[0][name], rtol=1e-5)


def test_the_floor_is_the_return_of_the_walk_to_a_relabelled_goal(task_of):
    task = task_of(*LINE)
    state = holding(task, [0, 1, 2, 3, 4])
    batch, _ = jax.device_get(jax.jit(task.cycle.sample)(state, KEY))
    way = batch.observation[:, 1] - batch.observation[:, 0]
    returns = {1: 0, 2: -1, 3: -1 - 0.5, 4: -1 - 0.5 - 0.25}  # the step that arrives pays 0
    assert set(way) > set(returns)
    assert_allclose(batch.floor, [returns.get(steps, -np.inf) for steps in way])


def test_with_a_dense_reward_jitter_is_no_move_and_no_floor_outlasts_an_episode(task_of):
    task = task_of(*LINE)
    replay = holding(task, [0, 1e-6, 1e-6, 4], [3, 3, 3.00001]).replay
    her = replace(task.cycle.buffer.hindsight, reward=lambda a, b, _: jnp.exp(-abs(a - b)[:, 0]))
    assert jax.jit(her.leads_to_a_move)(replay, jnp.arange(5)).tolist() == [1, 1, 0, 0, 0]
    rows = replay.take(jnp.arange(2))._replace(reward=jnp.ones(2), terminated=jnp.arange(2) > 0)
    assert jax.jit(ValueFloor(rl.ddpg(gamma=0.5), her).floor)(rows, jnp.array([2, 2])).tolist() == [
        0.25,
        -np.inf,
    ]


@pytest.mark.parametrize(("pushes", "length"), [(0, 3), (2, 5), (8, 8)])
def test_patience_cuts_an_episode_once_the_goal_has_stood_still(pushes, length, task_of):
    task = task_of(*LINE)
    env, spaces = task.testers._envs[0], task.cycle.driver.spaces

    def policy(_observation, step, _mask):
        return (np.float32([step < pushes]),) * 2

    episode = play(env, spaces, policy, seed=0, limit=None, patience=3)
    assert (len(episode.rewards), episode.terminated) == (length, False)
