"""How well `diffusion_points` learns its mixture under three processes, and as a shortcut model.

.venv/bin/python experiments/studies/diffusion_points.py [--short] [OVERRIDE...]
"""

import tempfile
from pathlib import Path
from typing import Any

from harness.mixture import WEIGHTS, shares_by_mode
from harness.recording import picture, record
from harness.study import Study

import holdover
from holdover.report.pictures import as_image

EXAMPLES = Path(__file__).parents[2] / "examples"


def figures(run: Any, **how: Any) -> dict[str, float]:
    shares = shares_by_mode(run.sample(10_000, seed=run.config.seed, **how))
    return {"near a mode": round(shares.sum(), 3), "share": round(abs(shares - WEIGHTS).max(), 3)}


def main() -> None:
    study, results = Study.from_arguments(__doc__), {}

    def trained(*choices: str) -> Any:
        settings = *choices, *["epochs=1"] * study.short, *study.overrides
        return holdover.train(
            *settings, f"run_dir={tempfile.mkdtemp(dir=top)}", config_dir=EXAMPLES
        )

    with tempfile.TemporaryDirectory() as top:
        for noise in "flow", "edm", "shifted_cosine":
            run = trained("experiment=diffusion_points", f"noise={noise}", "seed=2")
            results[noise] = figures(run)
            if noise == "flow":
                as_image(run.sample_grid(1000)).save(picture(study.named("diffusion_points")))
                few = {n: figures(run, sampler="euler", steps=n) for n in (1, 2, 4)}
                results["flow, by steps"] = few
            print(results, flush=True)
        shortcut = trained("experiment=shortcut", "seed=2")
        results["shortcut, by steps"] = {n: figures(shortcut, steps=n) for n in (1, 2, 4)}
    print(results)
    record(study.named("diffusion_points"), results)


if __name__ == "__main__":
    main()
