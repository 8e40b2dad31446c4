"""Do memory and epoch time stay flat over ten times a run's length?

.venv/bin/python experiments/benchmarks/long_runs.py    (Linux)
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from harness.commands import HOLDOVER, resident_mb
from harness.recording import record

from holdover.runs.folder import RunFolder

LONG = {
    "fetch_reach": ["epochs=80"],
    "digits": ["epochs=100"],
    "diffusion_digits": ["epochs=800", "model.widths=[8]", "data.test_fraction=0.6"],
}
GROWTH = {"mb": 1.1, "epoch_time": 1.25}  # what still counts as flat, on a shared machine


def long_run(experiment: str) -> dict[str, Any]:
    """Medians over the run's second tenth, which is past the warm-up, and over its last."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, memory = RunFolder(Path(scratch)), []
        command = [HOLDOVER, "train", f"experiment={experiment}", f"run_dir={scratch}"]
        with subprocess.Popen([*command, *LONG[experiment]], stderr=subprocess.DEVNULL) as job:
            while job.poll() is None:
                if folder.log.exists():
                    memory.append(resident_mb(job.pid))
                time.sleep(0.2)
        rows = folder.rows()
    assert job.returncode == 0, f"{command} failed"

    def ends(values: list[float]) -> list[float]:
        tenth = len(values) // 10
        return [round(median(part), 3) for part in (values[tenth : 2 * tenth], values[-tenth:])]

    return {
        "mb": ends(memory),
        "epoch_time": ends([row["epoch_time"] for row in rows]),
        "epochs that compiled": [row["epoch"] for row in rows if row["compile_time"] > 0],
        "epochs with new work": sorted({1, next(row["epoch"] for row in rows if row["eval_time"])}),
    }


def broken_limits(results: dict[str, Any]) -> Iterator[str]:
    for experiment in LONG:
        for name, growth in GROWTH.items():
            early, late = results[experiment][name]
            if late > growth * early:
                yield f"{name} of {experiment}"
        if (
            results[experiment]["epochs that compiled"]
            != results[experiment]["epochs with new work"]
        ):
            yield f"compilations of {experiment}"


def main() -> None:
    results: dict[str, Any] = {}
    for experiment in LONG:
        results[experiment] = long_run(experiment)
        print(json.dumps(results), flush=True)
    record("long_runs", results)
    if broken := list(broken_limits(results)):
        raise SystemExit(f"past the limit: {', '.join(broken)}")


if __name__ == "__main__":
    main()
