"""Has a change slowed training? This checkout and another take turns, in the same environment.

    git worktree add ../before COMMIT
    .venv/bin/python experiments/benchmarks/against_checkout.py ../before

The figure is the median of each round's own ratio, this checkout's time over the other's.
"""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path
from statistics import median

from harness.commands import Peer

JOBS = ("fetch_classic_epoch", "lenet_step")


def side(root: Path) -> closing[Peer]:
    path = os.pathsep.join(str(root.resolve() / folder) for folder in ("src", "experiments"))
    return closing(Peer(sys.executable, "other_checkout.py", {"PYTHONPATH": path}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=60)
    other, rounds = vars(parser.parse_args()).values()
    with side(Path(__file__).parents[2]) as ours, side(other) as theirs:
        for job in JOBS:
            _warm_up, *ratios = (ours.ask(job) / theirs.ask(job) for _ in range(1 + rounds))
            print(job, round(median(ratios), 3), flush=True)


if __name__ == "__main__":
    main()
