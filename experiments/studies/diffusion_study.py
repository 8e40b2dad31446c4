"""Noise schedule x sampler x steps on the 8x8 digits, by the Fréchet distance under a classifier.

.venv/bin/python experiments/studies/diffusion_study.py [--short] [OVERRIDE...]
"""

import itertools
import tempfile
from typing import Any

from harness.recording import picture, record
from harness.study import Study
from matplotlib.figure import Figure

import holdover

SCHEDULES = ("linear", "scaled_linear", "cosine", "sigmoid")
SAMPLERS = ("ddpm", "ddim", "dpm_solver")


def draw(results: dict[str, Any], steps: tuple[int, ...]) -> Figure:
    figure = Figure(figsize=(11, 3), layout="constrained")
    for axes, noise in zip(figure.subplots(1, 4, sharey=True), SCHEDULES, strict=True):
        for sampler in SAMPLERS:
            axes.loglog(steps, results[noise][sampler], "o-", label=sampler)
        axes.axhline(results["held-out images"], color="grey", ls="--", label="held-out images")
        axes.set(title=noise, xlabel="steps")
        axes.set_xticks(steps, steps)
        axes.set_xticks([], minor=True)
    figure.axes[0].set_ylabel("Fréchet distance")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def main() -> None:
    study, results = Study.from_arguments(__doc__), {}
    steps, length = ((2, 4), ["epochs=1"]) if study.short else ((2, 4, 8, 16, 32), ["epochs=40"])
    # The held-out set is as large as the sample, since the distance falls with the count.
    common = ("data.test_fraction=0.2", *study.overrides)
    with tempfile.TemporaryDirectory() as folder:
        judge = holdover.train("experiment=digits", *common, f"run_dir={folder}/judge").path
        for noise in SCHEDULES:
            choice = ("experiment=diffusion_digits", f"noise={noise}", "eval.every=1000", *length)
            run = holdover.train(*choice, *common, f"run_dir={folder}/{noise}")
            found = results[noise] = {"val_loss": round(run.metrics.val_loss.iloc[-1], 4)}
            for sampler, count in itertools.product(SAMPLERS, steps):
                how = (f"sample.sampler={sampler}", f"sample.steps={count}", "eval.samples=359")
                scores = run.evaluate(f"judge={judge}", *how)
                found.setdefault(sampler, []).append(round(scores["frechet_distance"], 1))
            results["held-out images"] = round(scores["real_frechet_distance"], 1)
            print(noise, found, flush=True)
    record(study.named("diffusion_study"), {"steps": steps, **results})
    draw(results, steps).savefig(picture(study.named("diffusion_study")), dpi=100)


if __name__ == "__main__":
    main()
