"""A DQN update from pixels beside Stable-Baselines3's, with the same network and a batch of 32.

    .venv/bin/python experiments/benchmarks/pixel_update_speed.py .venv-peers/bin/python

Both sides draw their batches from a replay. The peer has no double target, so that is off here
too. The sides take turns, of which the first compiles and is not counted.
"""

import argparse
import time
from contextlib import closing
from statistics import median
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from harness.commands import Peer
from harness.recording import record
from harness.step_timing import task_of

UPDATES = 40
# Each case's frame, how many are stacked, and the same image with its channels first.
CASES = {
    "40x40, colour": ([40, 40, 3], 1, (3, 40, 40)),
    "84x84, 4 frames": ([84, 84], 4, (4, 84, 84)),
}


class Noise(gym.Env):
    action_space = gym.spaces.Discrete(3)

    def __init__(self, shape: list[int]) -> None:
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        frame = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        return frame, 0.0, False, False, {}


def make(shape: list[int], stack: int) -> gym.Env:
    return gym.wrappers.FrameStackObservation(Noise(shape), stack) if stack > 1 else Noise(shape)


def compare(peer: Peer, case: str, rounds: int) -> dict[str, Any]:
    shape, stack, channels_first = CASES[case]
    task = task_of(
        *("experiment=gym", "agent=dqn", "agent.double=false", "batch_size=32"),
        *("env._target_=__main__.make", f"env.kwargs={{shape:{shape},stack:{stack}}}"),
        *("env.max_episode_steps=100", "replay.capacity=1000", "rl.steps_per_cycle=1000"),
        f"rl.updates_per_cycle={UPDATES}",
    )
    state, seed = task.workload(task.init(0)).arguments
    ours, theirs = [], []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        state = jax.block_until_ready(task.cycle.learn(state, seed))[0]
        ours.append((time.perf_counter() - start) / UPDATES)
        reply = peer.ask(UPDATES, *channels_first)
        theirs.append(reply["seconds"])
    assert reply["parameters"] == sum(x.size for x in jax.tree.leaves(state.model["params"]))
    return {
        "holdover_ms": round(1e3 * median(ours[1:]), 2),
        "sb3_ms": round(1e3 * median(theirs[1:]), 2),
        "speedup": round(median(t / o for t, o in zip(theirs[1:], ours[1:], strict=True)), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has the peers")
    parser.add_argument("--rounds", type=int, default=10)
    python, rounds = vars(parser.parse_args()).values()
    with closing(Peer(python, "sb3_pixel_updates.py")) as peer:
        results = {case: compare(peer, case, rounds) for case in CASES}
    print(results)
    record("pixel_update_speed", results)


if __name__ == "__main__":
    main()
