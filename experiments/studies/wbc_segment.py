"""Five folds of `wbc_segment`, scored on their pooled pixels: every cell is tested exactly once.

    .venv/bin/python experiments/studies/wbc_segment.py FOLDER data.path=CELLS \\
        'data.group="(cell[0-9]+)"'

CELLS is the folder of images that wbc_cells.py writes.

Each fold is one command under GNU time. The runs stay in FOLDER, and finished ones are kept when
the script is started again.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from harness.commands import HOLDOVER
from harness.recording import record

import holdover

FOLDS = 5


def train(run: Path, overrides: list[str]) -> dict[str, int]:
    """The fold's CPU time, which hardly depends on the machine's other work, and peak memory."""
    report = run.with_suffix(".time")
    if not (report.exists() and "Exit status: 0" in report.read_text()):
        command = [HOLDOVER, "train", "experiment=wbc_segment", *overrides, f"run_dir={run}"]
        subprocess.run(["/usr/bin/time", "-v", "-o", report, *command], check=True)
    used = dict(re.findall(r"\t(.+): (.+)", report.read_text()))
    seconds = float(used["User time (seconds)"]) + float(used["System time (seconds)"])
    peak = int(used["Maximum resident set size (kbytes)"])
    return {"cpu_seconds": round(seconds), "peak_mb": round(peak * 1024 / 1e6)}


def pooled(scored: list[dict[str, Any]]) -> dict[str, Any]:
    """Adds up each class's intersections and unions, as `holdover eval` does for a sweep."""
    classes = [list(results["classes"].values()) for results in scored]
    right = np.array([[own["recall"] * own["pixels"] for own in fold] for fold in classes])
    union = right / [[own["iou"] for own in fold] for fold in classes]
    iou = right.sum(0) / union.sum(0)
    return {
        "images": sum(results["images"] for results in scored),
        "miou": round(iou.mean(), 4),
        "dice": round(np.mean(2 * iou / (1 + iou)), 4),
        "iou": dict(zip(scored[0]["classes"], iou.round(4).tolist(), strict=True)),
    }


def main(folder: str, *overrides: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    runs = [Path(folder, str(fold)) for fold in range(FOLDS)]
    costs = [train(run, [*overrides, f"data.fold={run.name}"]) for run in runs]
    scored = [holdover.load(run).evaluate() for run in runs]
    folds = [{"miou": round(s["miou"], 4), **cost} for s, cost in zip(scored, costs, strict=True)]
    results = pooled(scored) | {"folds": folds}
    print(json.dumps(results))
    record("wbc_segment", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
