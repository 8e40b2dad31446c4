"""Five folds of `wbc` for each pretrained backbone at 112 pixels, scored on their pooled cells.

    .venv/bin/python experiments/studies/wbc_backbones.py FOLDER CELLS [KEY=VALUE...]

CELLS is the folder that wbc_cells.py writes. Each backbone is one sweep under GNU time. The sweeps
stay in FOLDER, and finished ones are kept when the script is started again.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.commands import HOLDOVER
from harness.recording import record

BACKBONES = {
    "convnext": "timm/convnext_atto.d2_in1k",
    "vit": "facebook/dinov2-small",
    "resnet": "timm/resnet18.a1_in1k",
}
RECIPE = ("experiment=wbc", "data.size=112", "data.group=cell", "data.fold=range(5)")
SCORES = ("accuracy", "macro_f1", "calibration_error")


def study(sweep: Path, overrides: list[str]) -> dict[str, Any]:
    report = sweep.with_suffix(".time")
    if not (report.exists() and "Exit status: 0" in report.read_text()):
        command = [HOLDOVER, "train", "-m", *RECIPE, *overrides, f"run_dir={sweep}"]
        subprocess.run(["/usr/bin/time", "-v", "-o", report, *command], check=True)
    used = dict(re.findall(r"\t(.+): (.+)", report.read_text()))
    printed = subprocess.check_output([HOLDOVER, "eval", sweep, "--json"], text=True)
    (pooled,) = json.loads(printed)["pooled"]
    return {
        **{name: pooled[name] for name in ("images", "epochs", *SCORES)},
        "accuracy_interval": pooled["intervals"]["accuracy"],
        "cpu_seconds": round(
            float(used["User time (seconds)"]) + float(used["System time (seconds)"])
        ),
        "peak_mb": round(int(used["Maximum resident set size (kbytes)"]) * 1024 / 1e6),
    }


def main(folder: str, cells: str, *overrides: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    data = [f"data.path={cells}/images", f"data.labels={cells}/labels.csv", *overrides]
    results = {
        weights: study(
            Path(folder, model), [f"model={model}", f"model.pretrained={weights}", *data]
        )
        for model, weights in BACKBONES.items()
    }
    print(json.dumps(results, indent=2))
    record("wbc_backbones", {"overrides": overrides} | results)


if __name__ == "__main__":
    main(*sys.argv[1:])
