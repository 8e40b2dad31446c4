"""One side of against_checkout.py: reads a job on each line, and answers with its time."""

import json
import sys
from statistics import median

try:
    from harness import step_timing
except ImportError:  # The first release keeps it at the top of experiments/.
    import step_timing

LENET = ("experiment=digits", "model=lenet", "data.size=28", "optimizer=nesterov")


def main() -> None:
    cycles = step_timing.cycles_turn(2, "agent=td3")
    steps = step_timing.training_turn(step_timing.task_of(*LENET))
    jobs = {
        "fetch_classic_epoch": lambda: cycles()["epoch_time"],
        "lenet_step": lambda: median(steps()["seconds"][step_timing.WARM_UP :]),
    }
    for line in sys.stdin:
        print(json.dumps(jobs[line.strip()]()), flush=True)


if __name__ == "__main__":
    main()
