"""Does every agent solve its small tasks? Each seed plays 100 unseen test episodes.

    .venv/bin/python experiments/studies/rl_agents.py [--agents A...] [--tasks T...] [--seeds N...]

The figures of an agent or a task that is not named stay on record.
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness.recording import RESULTS, record

import holdover

EXAMPLES = Path(__file__).parents[2] / "examples"
CONTINUOUS = {"fetch_reach": "success_rate", "pendulum": "return"}
DISCRETE = {
    "cartpole": "return",
    "bit_flip": "success_rate",
    "bit_flip replay.her=none": "success_rate",
}
TASKS = dict.fromkeys(("ddpg", "td3", "sac", "sac_auto", "tqc", "crossq", "xqc"), CONTINUOUS)
TASKS["dqn"] = DISCRETE


def score(task: str, agent: str, seed: int) -> float:
    choice = f"experiment={task} agent={agent} seed={seed} eval.every=1000 eval.episodes=1"
    with tempfile.TemporaryDirectory() as folder:
        run = holdover.train(*choice.split(), f"run_dir={folder}", config_dir=EXAMPLES)
        return run.evaluate("eval.episodes=100")[TASKS[agent][task]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tasks", nargs="+", default=[*CONTINUOUS, *DISCRETE])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    agents, tasks, seeds = vars(parser.parse_args()).values()
    for agent in agents:
        for task in [task for task in TASKS[agent] if task in tasks]:
            found = {seed: round(score(task, agent, seed), 2) for seed in seeds}
            print(task, agent, TASKS[agent][task], *found.values(), flush=True)
            scores = json.loads((RESULTS / "rl_agents.json").read_text())["scores"]
            scores.setdefault(task, {})[agent] = found
            record("rl_agents", {"scores": scores})


if __name__ == "__main__":
    main()
