"""A run of `experiment=mujoco` in runs of Stable-Baselines3's SAC, which has its default settings.

    .venv/bin/python experiments/benchmarks/mujoco_speed.py .venv-peers/bin/python

The sides take turns of 1,000 steps with their updates, which are scaled to 100,000. The first turn
is a warm-up, and no side's time includes evaluation. The recipe uses one core, and the peer all.
"""

import argparse
from contextlib import closing
from statistics import median

from harness.commands import Peer
from harness.recording import record
from harness.step_timing import cycles_turn

ENV, STEPS_A_TURN, CYCLES_A_TURN = "HalfCheetah-v4", 1000, 5
EPOCHS, STEPS = 20, 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has the peers")
    parser.add_argument("--rounds", type=int, default=3)
    python, rounds = vars(parser.parse_args()).values()
    ours = cycles_turn(CYCLES_A_TURN, f"env.id={ENV}", "rl.random_steps=0", experiment="mujoco")
    with closing(Peer(python, "sb3_sac_steps.py")) as peer:
        _, *timed = (
            (
                ours()["epoch_time"] * EPOCHS,
                peer.ask(ENV, STEPS_A_TURN)["seconds"] * STEPS / STEPS_A_TURN,
            )
            for _ in range(1 + rounds)
        )
    minutes = [round(median(side) / 60, 1) for side in zip(*timed, strict=True)]
    results = {
        "minutes": dict(zip(("holdover", "stable_baselines3"), minutes, strict=True)),
        "in peer runs": round(median(one / other for one, other in timed), 2),
    }
    print(results)
    record("mujoco_speed", results)


if __name__ == "__main__":
    main()
