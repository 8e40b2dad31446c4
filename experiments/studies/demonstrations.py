"""Steps to 90% on FetchPickAndPlace, with 25 episodes of a trained agent in the replay and without.

    .venv/bin/python experiments/studies/demonstrations.py OUT

Each run is the recipe `fetch_pick`, which ends once new episodes confirm 90%. The first one without
demonstrations is the teacher, whose greedy episodes are recorded as a Minari data set in OUT. A run
that OUT already holds, as it does after fetch_recipes.py, is not trained again.
"""

import argparse
import os
from pathlib import Path

import gymnasium as gym
import minari
from fetch_recipes import meets_the_goal
from harness.commands import HOLDOVER, measure
from harness.recording import record

import holdover
from holdover.runs.folder import RunFolder

EPISODES, DATA_SET = 25, "pick-v0"


def demonstrate(teacher: Path, out: Path) -> None:
    os.environ["MINARI_DATASETS_PATH"], run = str(out), holdover.load(teacher)
    env = minari.DataCollector(gym.make(f"gymnasium_robotics:{run.config.env.id}"))
    for seed in range(EPISODES):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            observation, _, terminated, truncated, _ = env.step(run.act(observation))
            is_over = terminated or truncated
    env.create_dataset(DATA_SET, algorithm_name="experiment=fetch_pick")


def steps_to_the_goal(folder: Path, seed: int, *overrides: str) -> int | None:
    if not (run := RunFolder(folder)).is_run():
        settings = ("experiment=fetch_pick", f"seed={seed}", f"run_dir={folder}", *overrides)
        measure(HOLDOVER, "train", *settings)
    last = run.rows()[-1]
    return last["env_steps"] if meets_the_goal(last) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the data set and the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    out, seeds = vars(parser.parse_args()).values()
    plain = [steps_to_the_goal(out / f"pick-{seed}", seed) for seed in seeds]
    if not (out / DATA_SET).exists():
        demonstrate(out / f"pick-{seeds[0]}", out)
    preload = f"replay.preload={out / DATA_SET}"
    taught = [steps_to_the_goal(out / f"preloaded-{seed}", seed, preload) for seed in seeds]
    print(steps := {"plain": plain, "preloaded": taught})
    record("demonstrations", {"episodes": EPISODES, "seeds": seeds, "steps to 90%": steps})


if __name__ == "__main__":
    main()
