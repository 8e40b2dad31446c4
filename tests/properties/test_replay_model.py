"""The replay ring against a deque, and the sum tree against an array of masses."""

from collections import deque

import jax
import numpy as np
import pytest
from scipy.stats import binom

from holdover.rl.buffer import Buffer
from holdover.rl.envs.spaces import Part, Spaces
from holdover.rl.hindsight.relabelling import SAMPLERS, ReplaySteps
from holdover.rl.replay.priorities import SumTree
from holdover.rl.replay.ring import Replay

CAPACITY, CHUNK, DRAWS = 37, 8, 4000  # one shape of each, so that each function compiles once

add = jax.jit(Replay.add)
draw = jax.jit(lambda holder, seed: holder.draw(jax.random.key(seed), DRAWS))


@pytest.fixture(scope="module")
def empty():
    spaces = Spaces((Part((), (1,), "float32"),), (1,), (-1,), (1,))
    return jax.jit(Buffer(spaces=spaces, capacity=CAPACITY, batch_size=1, moved_weight=1).empty)()


def histories(rng, replay):
    """The ring and its model after each episode. A step's reward is 100 episode + t."""
    blank = jax.tree.map(lambda column: np.asarray(column)[:CHUNK], replay.rows)
    model = deque(maxlen=CAPACITY)
    for episode in range(1, 7):
        length = rng.integers(1, rng.choice([4, CAPACITY, 2 * CAPACITY]))
        for start in range(0, length, CHUNK):
            t = np.arange(start, start + CHUNK, dtype=np.int32)
            reward, weight = np.float32(100 * episode + t), np.float32(1 + t % 3)
            chunk = blank._replace(reward=reward, earlier=t, later=np.int32(length - 1 - t))
            replay = add(
                replay, chunk._replace(sampling_weight=weight), np.int32(min(CHUNK, length - start))
            )
        model.extend(range(100 * episode, 100 * episode + length))
        yield replay, list(model)


def assert_in_proportion(drawn, masses):
    counts = np.bincount(drawn, minlength=len(masses))
    low, high = binom.interval(1 - 1e-9, len(drawn), masses / masses.sum())
    assert ((low <= counts) & (counts <= high)).all()


def test_the_ring_holds_the_newest_steps_and_draws_them_by_their_masses(cases, empty):
    for rng in cases(4):
        for replay, model in histories(rng, empty):
            steps = np.asarray(replay.rows.reward, int)[: int(replay.size)]
            ages = np.asarray(jax.jit(Replay.older)(replay, np.arange(CAPACITY)))[: len(steps)]
            assert dict(zip(ages, steps, strict=True)) == dict(enumerate(model))
            seed = rng.integers(2**31)
            assert_in_proportion(np.asarray(draw(replay, seed)), 1 + steps % 100 % 3)
            assert_in_proportion(np.asarray(draw(replay.replace(tree=None), seed)), steps**0)


ALLOWED = {
    "future": lambda step, episode: [other for other in episode if other >= step],
    "final": lambda step, episode: episode[-1:],
    "episode": lambda step, episode: episode,
}


@jax.jit
def sources_by_strategy(replay, slots):
    spaces = Spaces((Part(("achieved_goal",), (1,), "float32"),), (1,), (-1,), (1,))
    steps = ReplaySteps(replay, slots, spaces)
    offsets = {name: SAMPLERS[name](steps, jax.random.key(0))[1] for name in ALLOWED}
    return {name: (slots + offset) % replay.capacity for name, offset in offsets.items()}


def test_goals_come_from_exactly_the_steps_that_a_strategy_allows(cases, empty):
    for rng in cases(2):
        for replay, model in histories(rng, empty):
            steps, slots = np.asarray(replay.rows.reward, int), np.arange(10 * DRAWS) % len(model)
            episode_of = {a: [b for b in model if b // 100 == a // 100] for a in model}
            for name, sources in jax.device_get(sources_by_strategy(replay, slots)).items():
                drawn = set(zip(steps[slots].tolist(), steps[sources].tolist(), strict=True))
                assert drawn == {(a, b) for a in model for b in ALLOWED[name](a, episode_of[a])}


def test_a_tree_of_three_levels_sums_and_draws_the_masses_that_were_last_set(cases):
    size = 32 * 32 + 5
    for rng in cases(3):
        tree, model = SumTree.empty(size), np.zeros(size, np.float32)
        for _ in range(30):
            slots = rng.choice([-1, 0, size - 1, *rng.integers(size, size=20)], 16)
            masses = np.float32(10 ** rng.uniform(-4, 4, 16) * rng.integers(2, size=16))
            tree = jax.jit(SumTree.set)(tree, slots, masses)
            for slot in set(slots) - {-1}:
                model[slot] = masses[slots == slot].max()
            assert float(tree.total) == pytest.approx(model.sum(dtype=float), rel=1e-5)
        np.testing.assert_array_equal(jax.jit(SumTree.masses)(tree, np.arange(size)), model)
        assert_in_proportion(np.asarray(draw(tree, rng.integers(2**31))), model.astype(float))
