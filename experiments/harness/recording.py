"""Where the studies and benchmarks keep their results."""

import json
from pathlib import Path
from typing import Any

from holdover.runs.provenance import cpu_model, usable_cores, versions

RESULTS = Path(__file__).parents[1] / "results"


def record(name: str, results: dict[str, Any]) -> None:
    """Writes results/NAME.json, with the machine that the figures belong to."""
    machine = {"cpu": cpu_model(), "cores": len(usable_cores()), "versions": versions()}
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(machine | results, indent=2) + "\n")


def picture(name: str) -> Path:
    """Where the manual looks for it."""
    path = Path(__file__).parents[2] / "docs" / "pictures" / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
