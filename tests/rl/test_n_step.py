"""n-step targets, on episodes whose every value is written out."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import holdover
from holdover import UserError, rl
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver
from holdover.rl.envs.environments import Episode
from holdover.rl.hindsight.relabelling import Hindsight, final, future

SPACES = rl.Spaces.of(
    Dict(achieved_goal=Box(0, 99, (1,)), desired_goal=Box(0, 99, (1,))), Box(0, 1)
)


@dataclass(frozen=True)
class Idle:
    gamma: float = 0.5

    def init(self, key, spaces):
        return {"params": {}}, {}


def episode(states, rewards, terminated=False, goal=99):
    seen = np.float32([[state, goal] for state in states])
    return Episode(seen, seen[:-1, :1] / 100, np.array(rewards), terminated, None, [])


def drawn(*episodes, n=3, capacity=20, hindsight=None, window=None):
    sizes = {"capacity": capacity, "batch_size": 4000, "n_step": n, "window": window}
    buffer = rl.Buffer(spaces=SPACES, hindsight=hindsight, gamma=0.5, **sizes)
    cycle = Cycle(Driver(Idle(), SPACES), buffer, 1)
    state = cycle.store(cycle.compiled.init(np.uint32(0)), episodes)
    return jax.device_get(jax.jit(cycle.sample)(state, jax.random.key(0))[0])


def targets(batch):
    """(state, goal, target), where a state is worth 100 times its number."""
    values = batch.bootstrap(100 * batch.next_observation[:, 0], 0.5)
    assert (batch.observation[:, 1] == batch.next_observation[:, 1]).all()
    return set(map(tuple, np.column_stack([batch.observation, values]).tolist()))


def test_a_time_limit_bootstraps_from_fewer_steps_and_a_termination_from_none():
    cut, ended = episode([0, 1, 2, 3, 4], [8, 4, 8, 16]), episode([5, 6, 7, 8], [2, 4, 8], True)
    assert targets(drawn(cut, ended)) == {
        (0, 99, 8 + 4 / 2 + 8 / 4 + 300 / 8),
        (1, 99, 4 + 8 / 2 + 16 / 4 + 400 / 8),
        (2, 99, 8 + 16 / 2 + 400 / 4),
        (3, 99, 16 + 400 / 2),
        (5, 99, 2 + 4 / 2 + 8 / 4),
        (6, 99, 4 + 8 / 2),
        (7, 99, 8),
    }


def test_a_window_crosses_the_seam_of_the_ring_and_stops_before_the_oldest_rows():
    old, new = episode([0, 1, 2, 3, 4], [1, 1, 2, 4]), episode([5, 6, 7, 8], [8, 16, 32])
    assert targets(drawn(old, new, capacity=5)) == {
        (2, 99, 2 + 4 / 2 + 400 / 4),
        (3, 99, 4 + 400 / 2),
        (5, 99, 8 + 16 / 2 + 32 / 4 + 800 / 8),
        (6, 99, 16 + 32 / 2 + 800 / 4),
        (7, 99, 32 + 800 / 2),
    }


def reached(achieved, desired, _info):
    return (achieved == desired).all(-1).astype(jnp.float32)


def cost(achieved, desired, info):
    return reached(achieved, desired, info) - 1


@pytest.mark.parametrize("success_ends", [False, True])
def test_every_step_of_a_window_is_relabelled_with_one_goal(success_ends):
    ends = reached if success_ends else lambda *arguments: 0 * reached(*arguments)
    her = Hindsight(future, 1, SPACES, cost, ends)
    found = targets(drawn(episode([0, 1, 2, 3], [-1, -1, -1]), hindsight=her))
    on = not success_ends  # Only then does what follows the goal count.
    assert {(goal, value) for state, goal, value in found if state == 0} == {
        (1, 0 + on * (-1 / 2 - 1 / 4 + 300 / 8)),
        (2, -1 + 0 + on * (-1 / 4 + 300 / 8)),
        (3, -1 - 1 / 2 + 0 + on * 300 / 8),
        (99, -1 - 1 / 2 - 1 / 4 + 300 / 8),
    }


def test_a_share_of_the_new_goals_are_those_that_episodes_were_given():
    her = Hindsight(final, 4, SPACES, cost, reached, past_goals=0.5)
    one, other = episode([0, 1], [-1], goal=50), episode([2, 3], [-1], goal=60)
    states, goals = drawn(one, other, n=1, hindsight=her).observation.T
    shares = [np.mean(goals[states == 0] == goal) for goal in (1, 50, 60)]
    assert shares == pytest.approx([0.8 * 0.5, 0.2 + 0.8 * 0.25, 0.8 * 0.25], abs=0.03)


def test_an_algorithm_without_a_gamma_is_told_to_get_one(tiny):
    agent = type("Bare", (), dict.fromkeys(("init", "act", "update"), print))()
    settings = [each for each in tiny if not each.startswith("agent")]
    with pytest.raises(UserError, match="attribute `gamma`"):
        holdover.train(*settings, "replay.n_step=2", agent=agent)


def test_a_target_that_was_written_for_single_steps_is_refused(tiny):
    def by_hand(nets, batch, key):
        next_q = nets.target.q(batch.next_observation, nets.act(batch.next_observation, key)[0])
        target = batch.reward + nets.agent.gamma * jax.lax.stop_gradient(next_q[0])
        return (nets.q(batch.observation, batch.action)[0] - target) ** 2, {}

    settings = [each for each in tiny if not each.startswith("agent")]
    with pytest.raises(UserError, match=r"ignores batch\.steps"):
        holdover.train(*settings, "replay.n_step=2", agent=rl.ddpg(critic_loss=by_hand))


def by_first_state(batch, *columns):
    """The distinct windows, each as the given columns, by the state that it starts in."""
    firsts = batch.observation[:, 0, 0]
    return {x: [c[i].tolist() for c in columns] for i, x in enumerate(firsts.tolist())}


def test_a_window_is_consecutive_steps_and_ends_with_its_episode():
    old, new = episode([0, 1, 2, 3, 4], [1, 1, 2, 4]), episode([5, 6, 7], [8, 16], True)
    batch = drawn(old, new, n=1, capacity=5, window=3)
    assert batch.observation.shape == (4000, 3, 2)
    assert (batch.weight == batch.valid).all()
    assert by_first_state(batch, batch.next_observation[..., 0], batch.valid) == {
        1: [[2, 3, 4], [True, True, True]],
        2: [[3, 4, 4], [True, True, False]],
        3: [[4, 4, 4], [True, False, False]],
        5: [[6, 7, 7], [True, True, False]],
        6: [[7, 7, 7], [True, False, False]],
    }


def test_n_steps_inside_a_window_reach_no_further_than_the_window():
    batch = drawn(episode([0, 1, 2, 3, 4], [8, 4, 8, 16]), n=2, window=3)
    found = by_first_state(batch, batch.reward, batch.steps, batch.next_observation[..., 0])
    assert found[0] == [[8 + 4 / 2, 4 + 8 / 2, 8], [2, 2, 1], [2, 3, 3]]
    assert found[2] == [[8 + 16 / 2, 16, 16], [2, 1, 1], [4, 4, 4]]


@pytest.mark.parametrize(("n", "expected"), [(1, [1, 2, 3, 3]), (2, [2, 3, 3, 3])])
def test_the_next_action_is_the_one_taken_at_the_next_observation(n, expected):
    batch = drawn(episode([0, 1, 2, 3, 4], [0, 0, 0, 0]), episode([9, 9], [0]), n=n)
    found = dict(zip(batch.observation[:, 0], np.round(100 * batch.next_action[:, 0]), strict=True))
    assert found == dict(enumerate(expected)) | {9: 9}
