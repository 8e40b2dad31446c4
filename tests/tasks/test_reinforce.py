"""The shipped experiments really learn."""

import pytest

import holdover


def test_the_default_run_solves_fetch_reach():
    run = holdover.train("eval.every=100", "eval.episodes=100")
    assert run.config.env.id == "FetchReach-v4"
    assert run.metrics.success_rate.iloc[-1] >= 0.95


def test_long_and_short_episodes_keep_the_ratio_of_steps_to_updates(tiny):
    for length, expected in [(4, [32, 60]), (25, [50, 75]), (70, [70, 70])]:
        run = holdover.train(*tiny, f"env.max_episode_steps={length}")
        assert run.metrics.env_steps.tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", [100, 101, 102])
@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac", "sac_auto"])
class TestEveryAgent:
    def scores(self, *overrides):
        return holdover.train(*overrides, "eval.every=100", "eval.episodes=100").metrics.iloc[-1]

    def test_solves_fetch_reach(self, agent, seed):
        assert self.scores(f"agent={agent}", f"seed={seed}")["success_rate"] >= 0.95

    def test_solves_pendulum(self, agent, seed):
        assert self.scores("experiment=pendulum", f"agent={agent}", f"seed={seed}")["return"] > -200
