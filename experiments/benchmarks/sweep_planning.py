"""The time to plan and check a sweep of 200 jobs, against Hydra composing each of them.

python experiments/benchmarks/sweep_planning.py
"""

import time
from pathlib import Path

from harness.recording import record

from holdover.config.compose import compose
from holdover.sweeps.checks import check_jobs
from holdover.sweeps.proposals import first_batch

EXPERIMENT = "experiment=pendulum"
SWEPT = ["agent=td3,sac", "agent.gamma=0.9,0.95,0.98,0.99", "seed=range(25)"]


def main() -> None:
    start = time.perf_counter()
    plan = first_batch([EXPERIMENT, *SWEPT], None)
    composed = time.perf_counter()
    check_jobs(plan.jobs, plan.launcher, Path())
    checked = time.perf_counter()
    for job in plan.jobs:
        compose([EXPERIMENT, *job.label.split()])
    seconds = {
        "composing": round(composed - start, 2),
        "checking": round(checked - composed, 2),
        "composing_each_by_hydra": round(time.perf_counter() - checked, 2),
    }
    print(f"{len(plan.jobs)} jobs, in seconds: {seconds}")
    record("sweep_planning", {"jobs": len(plan.jobs), "seconds": seconds})


if __name__ == "__main__":
    main()
