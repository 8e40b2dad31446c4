"""Has a change slowed training, or changed an agent? This checkout and another take turns.

    git worktree add ../before COMMIT
    .venv/bin/python experiments/benchmarks/against_checkout.py ../before

An agent is unchanged if its whole state has the same bits after four short cycles. A time is the
median of each round's own ratio, this checkout's over the other's.
"""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path
from statistics import median

from harness.commands import Peer

AGENTS = (
    *(
        f"experiment=pendulum agent={x}"
        for x in ("ddpg", "td3", "sac", "sac_auto", "tqc", "crossq")
    ),
    "experiment=cartpole",
    "experiment=fetch_pick threads=null replay.prioritized=true replay.n_step=2",
)
TIMED = (
    "cycles experiment=fetch_classic agent=td3",
    "cycles experiment=fetch_push rl.random_steps=1000",
    "lenet_step",
)


def side(root: Path) -> closing[Peer]:
    path = os.pathsep.join(str(root.resolve() / folder) for folder in ("src", "experiments"))
    return closing(Peer(sys.executable, "other_checkout.py", {"PYTHONPATH": path}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=30)
    other, rounds = vars(parser.parse_args()).values()
    here = Path(__file__).parents[2]
    with side(here) as ours, side(other) as theirs:
        for agent in AGENTS:
            is_same = ours.ask("bits", agent) == theirs.ask("bits", agent)
            print(agent, "has the same bits" if is_same else "DIFFERS", flush=True)
    for job in TIMED if rounds else ():
        # Each job gets new processes, because a recipe's `threads` holds for a whole process.
        with side(here) as ours, side(other) as theirs:
            _warm_up, *ratios = (ours.ask(job) / theirs.ask(job) for _ in range(1 + rounds))
        print(job, round(median(ratios), 3), flush=True)


if __name__ == "__main__":
    main()
