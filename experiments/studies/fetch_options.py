"""What each option of `fetch_push` is worth: success after 40,000 steps, with that option off.

.venv/bin/python experiments/studies/fetch_options.py [--seeds 4] \\
    [--without agent.value_floor=false]
"""

import argparse
import tempfile
from pathlib import Path

from harness.commands import HOLDOVER, measure
from harness.recording import record

from holdover.runs.folder import RunFolder

WITHOUT = (
    "agent.imitate_for=0",
    "agent.value_floor=false",
    "agent.random_hold=1",
    "agent.layer_norm=false",
    "replay.moved_weight=null",
    "rl.patience=null",
)
SHORT = ("experiment=fetch_push", "stop_at=null", "epochs=8", "eval.every=8", "eval.episodes=100")


def success(seed: int, *overrides: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        measure(HOLDOVER, "train", *SHORT, *overrides, f"seed={seed}", f"run_dir={folder}")
        return RunFolder(Path(folder)).rows()[-1]["success_rate"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2])
    parser.add_argument("--without", nargs="+", default=WITHOUT, help="only these overrides")
    (seeds, without), results = vars(parser.parse_args()).values(), {}
    for change in ("", *without):
        results[change or "all"] = [success(seed, *change.split()) for seed in seeds]
        print(results, flush=True)
    record(f"fetch_options_{seeds[0]}", {"seeds": seeds, "success_rate": results})


if __name__ == "__main__":
    main()
