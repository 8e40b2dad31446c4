"""Confirming a goal, the intervals of scores, and which episodes are held out."""

import math

import numpy as np
import pytest
from scipy import stats

import holdover
from holdover.api.training import start_run
from holdover.config.compose import compose
from holdover.tasks.reinforce.scores import Stopping, intervals_of

Z_90 = 1.281552


def scripted(failures, confidence):
    """Only the episodes at these places fail. Also returns the seeds that get played."""
    played = []

    def play(model, seeds):
        places = range(len(played), len(played) + len(seeds))
        played.extend(seeds)
        return [{"return": 2.0 * (n % 2), "success": float(n not in failures)} for n in places]

    return Stopping(play, 0, confidence), played


def wilson(rate, count, z):
    spread = z * math.sqrt(rate * (1 - rate) / count + (z / count / 2) ** 2)
    return (rate + z**2 / count / 2 + spread) / (1 + z**2 / count)


@pytest.mark.parametrize(("failures", "is_met"), [(14, True), (15, False)])
def test_a_confident_90_percent_takes_186_of_200(failures, is_met):
    stopping, played = scripted(range(200 - failures, 200), confidence=0.9)
    found, rate = stopping.confirm(None, 1, "success_rate", 0.9), 1 - failures / 200
    expected = {"success_rate": rate, "success_rate_low": wilson(rate, 200, -Z_90)}
    assert found == pytest.approx(expected)
    assert (found["success_rate_low"] >= 0.9, len(set(played))) == (is_met, 200)


def test_it_gives_up_early_and_a_perfect_rate_confirms_any_goal():
    stopping, played = scripted(range(30, 41), confidence=0.9)
    assert (stopping.confirm(None, 1, "success_rate", 0.9), len(played)) == (
        {"success_rate": 0.89},
        100,
    )
    assert scripted((), 0.9)[0].confirm(None, 1, "success_rate", 1) == {"success_rate": 1}


def test_a_return_has_students_bound():
    found = scripted((), confidence=0.95)[0].confirm(None, 1, "return", 0.8)
    assert found["return_low"] == pytest.approx(1 - 1.6525 / math.sqrt(199), abs=1e-5)


def test_equal_returns_are_their_own_bound():
    stopping = Stopping(
        lambda _, seeds: [{"return": 500.0, "success": None} for _ in seeds], 0, 0.9
    )
    assert stopping.confirm(None, 1, "return", 500) == {"return": 500, "return_low": 500}


def test_a_goal_asks_for_confidence_by_default():
    assert compose(["experiment=pendulum", "stop_at=-200"])["stop_confidence"] == 0.9


@pytest.mark.parametrize("count", [2, 10, 20, 100])
def test_the_interval_of_a_rate_covers_every_rate(count):
    def interval(successes):
        outcomes = [{"return": 0.0, "success": float(n < successes)} for n in range(count)]
        return intervals_of(outcomes)["success_rate"]

    successes, rates = np.arange(count + 1)[:, None], np.linspace(0.001, 0.999, 999)
    low, high = np.array([interval(k) for k in range(count + 1)]).T[..., None]
    coverage = (stats.binom.pmf(successes, count, rates) * ((low <= rates) & (rates <= high))).sum(
        0
    )
    assert coverage.min() >= 0.95


def test_equal_returns_get_no_interval():
    assert intervals_of([{"return": 500.0, "success": None}] * 10) == {}


@pytest.fixture
def settings(tiny, my_envs):
    """A run in which an episode's return is its seed, so that a score says what was played."""
    return [*tiny, "env.id=PaysItsSeed-v0", "env.max_episode_steps=1", "eval.episodes=3"]


def assert_held_out(run):
    last = run.metrics.iloc[-1]
    assert run.evaluate()["return"] == last["test_return"] != last["return"]
    assert last["test_return_low"] < last["test_return"] < last["test_return_high"]


def test_a_best_checkpoint_and_a_run_that_starts_from_it_are_scored_on_other_episodes(settings):
    run = holdover.train(*settings)
    assert run.evaluate()["return"] == run.metrics["return"].iloc[-1]
    assert "test_return" not in run.metrics
    chose = set(run.episodes().seed)
    for checkpoint in "best", 1:
        assert not chose & set(holdover.load(run, checkpoint=checkpoint).episodes().seed)
    assert_held_out(holdover.train(*settings, f"init_from={run.path}", "init_checkpoint=best"))


def test_an_early_stop_and_a_sweeps_trial_end_with_held_out_episodes(settings):
    stopped = holdover.train(*settings, "early_stop=1", "epochs=5")
    assert stopped.epoch == 2
    assert_held_out(stopped)
    assert_held_out(holdover.train(*settings, f"replay.preload={stopped.path}"))
    trial = start_run(compose(settings), {}, callbacks=[lambda state, row: None])
    assert_held_out(holdover.load(trial.path))


def test_a_goal_ends_with_100_held_out_episodes(settings):
    run = holdover.train(*settings, "stop_at=2")
    (row,) = run.metrics.to_dict("records")
    assert run.evaluate("eval.episodes=100")["return"] == row["test_return"]
    assert len({row["test_return"], row["fresh_return"], row["return"]}) == 3
