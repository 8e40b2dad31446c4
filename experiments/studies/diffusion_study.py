"""Four processes on the 8x8 digits, with five seeds each: a verdict, and quality against steps.

.venv/bin/python experiments/studies/diffusion_study.py [--short] [OVERRIDE...]

On the first seed it also ranks the same samplings by a classifier's Fréchet distance.
"""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from harness.commands import HOLDOVER, measure
from harness.recording import picture, record
from harness.study import Study
from matplotlib.figure import Figure
from scipy.stats import spearmanr

import holdover

NOISES = ("linear", "cosine", "flow", "edm")
RECIPE = ("experiment=diffusion_digits", "model=mlp", "model.width=256", "eval.every=80")
CALLS = {"dpm_solver": (2, 4, 8, 16), "heun": (3, 7, 15)}


def draw(distances: dict[str, dict[str, list[Any]]]) -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (sampler, calls) in zip(
        figure.subplots(1, 2, sharey=True), CALLS.items(), strict=True
    ):
        for noise in NOISES:
            seeds = np.array(distances[noise][sampler])
            axes.plot(calls, seeds.mean(0), "o-", label=noise, markersize=4)
            axes.fill_between(calls, seeds.min(0), seeds.max(0), alpha=0.2)
        axes.set(title=sampler, xlabel="calls of the network", xscale="log", yscale="log")
        axes.set_xticks(calls, calls)
        axes.set_xticks([], minor=True)
    figure.axes[0].set_ylabel("kernel distance on the test set")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def scores(run: Any, sampler: str, name: str, *more: str) -> list[float]:
    steps = [(calls + 1) // 2 if sampler == "heun" else calls for calls in CALLS[sampler]]
    hows = ((f"sample.sampler={sampler}", f"sample.steps={count}") for count in steps)
    return [round(run.evaluate(*how, *more)[name], 2) for how in hows]


def main() -> None:
    study, distances, pairs = Study.from_arguments(__doc__), defaultdict(dict), []
    choices = ["seed=1,2", "epochs=1"] if study.short else ["seed=1,2,3,4,5"]
    with tempfile.TemporaryDirectory() as folder:
        sweep = Path(folder, "sweep")
        swept = f"noise={','.join(NOISES)}", *choices, *study.overrides, f"run_dir={sweep}"
        measure(HOLDOVER, "train", "-m", *RECIPE, *swept)
        print(measure(HOLDOVER, "compare", sweep).out, flush=True)
        as_json = "--value", "val_kernel_distance", "--format", "json"
        verdict = json.loads(measure(HOLDOVER, "compare", sweep, *as_json).out)
        judge = holdover.train("experiment=digits", *study.overrides, f"run_dir={folder}/judge")
        for path in sorted(sweep.glob("*/run.json"), key=lambda path: int(path.parent.name)):
            run = holdover.load(path.parent)
            for sampler in CALLS:
                found = scores(run, sampler, "kernel_distance")
                distances[run.config.noise.name].setdefault(sampler, []).append(found)
                if run.config.seed == 1 and sampler == "dpm_solver":
                    judged = scores(run, sampler, "frechet_distance", f"judge={judge.path}")
                    pairs += zip(found, judged, strict=True)
    agreement = {"pairs": pairs, "spearman": round(spearmanr(pairs).statistic, 2)}
    results = {"compare": verdict, "calls": CALLS, "distances": distances, "judge": agreement}
    record(study.named("diffusion_study"), results)
    draw(distances).savefig(picture(study.named("diffusion_study")), dpi=100)


if __name__ == "__main__":
    main()
