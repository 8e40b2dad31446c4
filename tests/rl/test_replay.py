from dataclasses import replace

import jax
import numpy as np
import pytest

from holdover.rl.buffer import Buffer
from holdover.rl.cycle import CHUNK, chunks
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.spaces import Part, Spaces
from holdover.rl.hindsight.relabelling import SAMPLERS, ReplaySteps
from holdover.rl.replay.ring import Replay

KEY = jax.random.key(0)
SPACES = Spaces((Part(("achieved_goal",), (1,), "float32"),), (1,), (-1,), (1,))


def ring(capacity, lengths):
    """Episode e passes through the states 1000 e, 1000 e + 1, ..."""
    buffer = Buffer(spaces=SPACES, capacity=capacity, batch_size=1)
    replay = jax.jit(buffer.empty)()
    for number, length in enumerate(lengths):
        states = 1000 * number + np.arange(length + 1, dtype=np.float32)[:, None]
        episode = Episode(states, np.zeros((length, 1)), np.zeros(length), False, None, [])
        for chunk, count in chunks(buffer.rows_of(episode)[0], CHUNK):
            replay = jax.jit(Replay.add)(replay, chunk, count)
    return replay


@jax.jit
def sampled(replay):
    slots = replay.draw(KEY, 20_000)
    steps, key = ReplaySteps(replay, slots, SPACES), jax.random.key(1)
    return replay.take(slots).observation, {name: f(steps, key)[0] for name, f in SAMPLERS.items()}


def pairs(replay, strategy):
    """The distinct (state, relabelled goal) that sampling gives."""
    states, goals = sampled(replay)
    return set(map(tuple, np.hstack([states, goals[strategy]]).astype(int).tolist()))


def test_with_states_0_to_3_each_strategy_gives_its_goals():
    replay = ring(15, [3])
    assert pairs(replay, "final") == {(0, 3), (1, 3), (2, 3)}
    assert pairs(replay, "future") == {(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)}
    assert pairs(replay, "episode") == {(s, g) for s in (0, 1, 2) for g in (1, 2, 3)}


def test_after_the_ring_wraps_goals_stay_in_their_own_episode():
    replay = ring(15, [10, 10])
    kept = [range(5, 10), range(1000, 1010)]
    assert pairs(replay, "future") == {(s, g + 1) for e in kept for s in e for g in e if g >= s}
    assert pairs(replay, "episode") == {(s, g + 1) for e in kept for s in e for g in e}
    assert pairs(replay, "final") == {(s, e.stop) for e in kept for s in e}


@pytest.mark.parametrize("seed", range(4))
def test_the_ring_holds_exactly_the_newest_steps_whatever_the_lengths(seed):
    lengths = np.random.default_rng(seed).integers(1, 600, size=1 + seed)
    states = [1000 * number + t for number, length in enumerate(lengths) for t in range(length)]
    replay = ring(600, lengths)
    assert {s for s, _ in pairs(replay, "final")} == set(states[-600:])
    assert all(s // 1000 == g // 1000 for s, g in pairs(replay, "episode"))


def test_no_transition_crosses_episodes_and_a_time_limit_is_no_end(task_of, collected):
    replay = collected(task_of("env.id=Counting-v0", "rl.steps_per_cycle=100")).replay
    rows = jax.tree.map(lambda column: np.asarray(column)[: int(replay.size)], replay.rows)
    np.testing.assert_array_equal(rows.next_observation, rows.observation + 1)
    last, lengths = rows.later == 0, rows.next_observation[:, 0] % 100
    np.testing.assert_array_equal(rows.terminated, last & (lengths % 2 == 1))
    assert rows.terminated.any()
    assert (last & ~rows.terminated).any()


def test_new_statistics_change_the_inputs_of_a_loss_and_never_rewards(task_of, collected):
    task, seen = task_of("env.id=Line-v0", "replay.her=future", "rl.steps_per_cycle=300"), []

    def loss(nets, batch, key):
        seen.append(batch)
        return batch.reward, {}

    @jax.jit
    def batch_of_the_loss(state):
        agent = replace(task.cycle.driver.algorithm, critic_loss=loss)
        agent.update(state.model, state.trainer.learning, task.cycle.sample(state, KEY)[0], KEY)
        return seen.pop()

    state = collected(task)
    stats = state.model["batch_stats"]["normalizer"]
    wider = {"batch_stats": {"normalizer": stats | {"var": 4 * stats["var"]}}}
    before, after = map(batch_of_the_loss, (state, state.replace(model=state.model | wider)))
    np.testing.assert_allclose(after.observation, before.observation / 2, rtol=1e-5)
    np.testing.assert_allclose(after.next_observation, before.next_observation / 2, rtol=1e-5)
    np.testing.assert_array_equal(after.reward, before.reward)


def test_the_normalizer_holds_the_statistics_of_the_steps_taken(task_of, collected):
    state = collected(task_of("env.id=Counting-v0", "rl.steps_per_cycle=100"))
    seen = np.asarray(state.replay.rows.observation[: state.replay.size], float)
    stats = state.model["batch_stats"]["normalizer"]
    assert stats["count"] == len(seen) == state.trainer.env_steps
    np.testing.assert_allclose([stats["mean"], stats["var"]], [seen.mean(0), seen.var(0)], 1e-4)
