"""Does every agent solve FetchReach and Pendulum? Three seeds, 100 unseen test episodes each.

.venv/bin/python experiments/studies/rl_agents.py
"""

import argparse
import itertools
import tempfile

from harness.recording import record

import holdover

AGENTS = ("ddpg", "td3", "sac", "sac_auto")
METRICS = {"fetch_reach": "success_rate", "pendulum": "return"}


def score(experiment: str, agent: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        choice = (f"experiment={experiment}", f"agent={agent}", f"seed={seed}")
        run = holdover.train(*choice, "eval.every=1000", "eval.episodes=1", f"run_dir={folder}")
        return run.evaluate("eval.episodes=100")[METRICS[experiment]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    seeds = parser.parse_args().seeds
    scores: dict[str, dict[str, list[float]]] = {experiment: {} for experiment in METRICS}
    for experiment, agent in itertools.product(METRICS, AGENTS):
        scores[experiment][agent] = [round(score(experiment, agent, seed), 2) for seed in seeds]
        print(experiment, agent, METRICS[experiment], *scores[experiment][agent], flush=True)
    record("rl_agents", {"seeds": seeds, "scores": scores})


if __name__ == "__main__":
    main()
