"""PPO's training alone: on CartPole beside rejax's, and on MuJoCo beside Stable-Baselines3's.

    .venv/bin/python experiments/benchmarks/ppo_speed.py PEERS_PYTHON REJAX_PYTHON

Both sides have the recipe's settings, and train from new weights in each turn. The sides take
turns, of which the first compiles and is left out. No time includes evaluation.
"""

import argparse
import json
import time
from contextlib import closing
from statistics import median
from typing import Any

import jax
from harness.commands import Peer
from harness.recording import record

from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.core.clock import Clock
from holdover.machine.process import set_up
from holdover.tasks import Context
from holdover.tasks.reinforce import SPEC

SHORT_MUJOCO = "experiment=ppo_mujoco epochs=1 rl.cycles_per_epoch=2 rl.steps_per_cycle=10240"


def compare(overrides: str, peer: Peer, rounds: int) -> dict[str, Any]:
    entries = compose(overrides.split())
    config = validate(SPEC.config, entries)
    task, cycles = SPEC.build(config, Context()).task, config.epochs * config.rl.cycles_per_epoch

    def ours(seed: int) -> float:
        start = time.perf_counter()
        state = task.init(seed)
        for _ in range(cycles):
            state, _ = jax.block_until_ready(task.advance(state, Clock()))
        return time.perf_counter() - start

    question = json.dumps([entries, cycles * config.rl.steps_per_cycle])
    with closing(peer), closing(task):
        _, *turns = [(ours(seed), peer.ask(question)["seconds"]) for seed in range(1 + rounds)]
    return {
        "steps": cycles * config.rl.steps_per_cycle,
        "seconds": round(median(own for own, _ in turns), 3),
        "peer_seconds": round(median(theirs for _, theirs in turns), 3),
        "speedup": round(median(theirs / own for own, theirs in turns), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sb3", help="an interpreter that has the peers")
    parser.add_argument("rejax", help="one that has rejax")
    pythons = parser.parse_args()
    set_up(gpu=False)
    results = {"cartpole": compare("experiment=ppo", Peer(pythons.rejax, "rejax_ppo.py"), 9)}
    for env in "Hopper-v4", "HalfCheetah-v4":
        results[env] = compare(
            f"{SHORT_MUJOCO} env.id={env}", Peer(pythons.sb3, "sb3_ppo_seeds.py"), 2
        )
    print(json.dumps(results, indent=2))
    record("ppo_speed", results)


if __name__ == "__main__":
    main()
