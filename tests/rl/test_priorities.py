"""Prioritised replay, and weighting episodes in which something happened."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from holdover.rl.collector import Played
from holdover.rl.replay.priorities import Prioritized, SumTree
from holdover.rl.replay.ring import Replay

KEY = jax.random.key(0)
masses_of = jax.jit(Replay.masses)


@pytest.mark.parametrize("size", [7, 32, 1500])
def test_draws_follow_the_masses(size):
    masses = np.random.default_rng(0).uniform(1, 9, size) * (np.arange(size) % 3 > 0)
    tree = jax.jit(lambda: SumTree.empty(size).set(jnp.arange(size), jnp.float32(masses)))()
    counts = np.bincount(jax.jit(tree.draw, static_argnums=1)(KEY, 200_000), minlength=size)
    assert counts[masses == 0].sum() == 0
    assert chisquare(counts[masses > 0], masses[masses > 0] / masses.sum() * 200_000).pvalue > 0.01


def test_after_many_updates_the_root_is_the_leaves_sum_and_no_empty_slot_is_drawn():
    def update(tree, key):
        slots = jax.random.randint(key, (2,), 0, 700)
        return tree.set(slots, 10 ** jax.random.uniform(key, (2,), minval=-4, maxval=4)), None

    tree, _ = jax.lax.scan(update, SumTree.empty(5000), jax.random.split(KEY, 100_000))
    tree = jax.jit(SumTree.set)(tree, np.arange(700), np.full(700, 1e-4))  # Any drift now shows.
    assert tree.total == pytest.approx(0.07, rel=1e-5)
    assert jax.jit(tree.draw, static_argnums=1)(KEY, 50_000).max() == 699


def test_a_slot_named_twice_keeps_the_larger_mass_and_padding_changes_nothing():
    tree = jax.jit(SumTree.set)(SumTree.empty(64), np.array([63, 5]), np.array([1.0, 9]))
    tree = jax.jit(SumTree.set)(tree, np.array([5, 5, -1]), np.array([3.0, 2, 7]))
    assert (tree.masses(jnp.array([5, 63])).tolist(), tree.total) == ([3, 1], 4)


def test_importance_weights_follow_the_paper_as_beta_rises_to_one():
    chances = np.array([0.1, 0.2, 0.7])
    for step, beta in (0, 0.4), (50, 0.7), (100, 1), (900, 1):
        wanted = (3 * chances) ** -beta
        found = Prioritized(horizon=100).weights(jnp.float32(5 * chances), step)
        assert_allclose(found, wanted / wanted.max(), rtol=1e-6)


def test_a_new_transition_inherits_the_largest_priority_unrounded(task_of, collected):
    task = task_of("replay.prioritized=true", "replay.alpha=1")
    state = task.init(0)
    state = state.replace(trainer=state.trainer.replace(largest_priority=jnp.float32(2.7)))
    state = collected(task, state)
    assert_allclose(masses_of(state.replay, np.arange(200)), np.float32(2.7), rtol=0)


def test_an_update_sets_the_drawn_priorities_from_their_td_errors(task_of, collected):
    """With gamma 0 and a critic that says 0, the error is the reward."""
    task = task_of(
        "replay.prioritized=true", "agent=td3", "agent.gamma=0", "rl.updates_per_cycle=1"
    )
    state = collected(task)
    state.model["params"]["critic"] = jax.tree.map(jnp.zeros_like, state.model["params"]["critic"])
    state, *_ = task.cycle.compiled.learn(state, np.uint32(0))
    masses, rewards = jax.device_get(
        (masses_of(state.replay, np.arange(200)), state.replay.rows.reward[:200])
    )
    drawn = masses != 1
    assert 12 <= drawn.sum() <= 16
    assert_allclose(masses[drawn], (abs(rewards[drawn]) + 0.01) ** 0.6, rtol=1e-5)
    batch, (_, slots, *_) = jax.jit(task.cycle.sample)(state, KEY)
    beta = 0.4 + 0.6 / 6
    assert_allclose(batch.weight, (masses[slots] / masses[slots].min()) ** -beta, rtol=1e-5)


def test_episodes_whose_goal_moved_are_drawn_more_often_and_not_corrected_for(task_of):
    settings = ("env.id=Line-v0", "replay.her=future", "replay.moved_weight=50")
    task = task_of(*settings, "replay.prioritized=true")
    state = task.init(0)
    episodes = task.collector.collect(task.cycle.compiled.snapshot(state.model), Played(0, 0), 240)
    state = task.cycle.store(state, episodes)
    moved = np.repeat([abs(episode.observations[-1, 0]) >= 0.15 for episode in episodes], 8)
    assert 0 < moved.sum() < 240
    assert_allclose(state.replay.tree.masses(jnp.arange(240)), np.where(moved, 50, 1))
    assert_allclose(jax.jit(task.cycle.sample)(state, KEY)[0].weight, 1)


def test_priorities_run_no_network_again(task_of):
    def products(prioritized):
        wide = ("agent.hidden=[256,256]", "rl.updates_per_cycle=1", "agent.policy_delay=1")
        cycle = task_of("agent=td3", f"replay.prioritized={prioritized}", *wide).cycle
        lowered = jax.jit(cycle._learn).lower(cycle.compiled.shapes, 0)
        return lowered.compile({"xla_backend_optimization_level": 0}).as_text().count(" dot(")

    levels_of_the_tree = 2
    assert products(True) == products(False) + levels_of_the_tree
