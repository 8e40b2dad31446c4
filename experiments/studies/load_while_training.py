"""Opens a run over and over while it trains with `checkpoint.keep=1`. No try may fail.

    .venv/bin/python experiments/studies/load_while_training.py [--tries 1000]

The run's epochs are short, so that it is nearly always adding a checkpoint or removing one.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness.recording import record

import holdover

SETTINGS = (
    "experiment=digits data.val_fraction=0.05 data.test_fraction=0.8 schedule=fixed "
    "epochs=100000 checkpoint.keep=1"
)


def attempt(path: Path, checkpoint: str) -> int:
    """Returns the epoch that was opened, once its optimiser's state has been read too."""
    run = holdover.load(path, checkpoint=checkpoint)
    assert run.trainer.step == run.metrics.step[run.epoch - 1]
    return run.epoch


def study(path: Path, tries: int, trainer: subprocess.Popen) -> dict:
    while not any(path.glob("checkpoints/[0-9]*")):
        assert trainer.poll() is None, "the run ended before its first checkpoint"
        time.sleep(0.1)
    epochs, failures = set(), Counter()
    for number in range(tries):
        try:
            epochs.add(attempt(path, "best" if number % 4 == 3 else "last"))
        except Exception as error:
            failures[repr(error)] += 1
    assert trainer.poll() is None, "the run ended before the last try"
    return {
        "tries": tries,
        "succeeded": tries - failures.total(),
        "checkpoints seen": len(epochs),
        "failures": dict(failures),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=1000)
    tries = parser.parse_args().tries
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "run")
        command = [Path(sys.executable).with_name("holdover"), "train", *SETTINGS.split()]
        with subprocess.Popen([*command, f"run_dir={path}"], stderr=subprocess.DEVNULL) as trainer:
            try:
                results = study(path, tries, trainer)
            finally:
                trainer.kill()
    print(results)
    record("load_while_training", results)
    sys.exit(bool(results["failures"]))


if __name__ == "__main__":
    main()
