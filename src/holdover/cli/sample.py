"""Draw images from a diffusion run, as one grid.

What is not given is taken from the `sample` section of the run's config.

examples:
  holdover sample RUN --out grid.png
  holdover sample RUN --out sevens.png --label 7 --guidance 2 --sampler ddim --steps 50
"""

import argparse
from pathlib import Path

from holdover.cli.arguments import add_run
from holdover.errors import UserError

_HOW = ("sampler", "steps", "spacing", "eta", "guidance")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE.png", help="the picture to write")
    add("--count", type=int, default=100, metavar="N", help="how many images (default: 100)")
    add("--seed", type=int, default=0, metavar="N", help="of the noise (default: 0)")
    add("--label", metavar="K", help="one class, by name; by default the classes take turns")
    add("--guidance", type=float, metavar="W", help="1 is no guidance, and 0 ignores the label")
    add("--sampler", metavar="NAME", help="ddpm, ddim or dpm_solver")
    add("--steps", type=int, metavar="N", help="calls of the model for each image")
    add("--eta", type=float, metavar="E", help="ddim's noise, from 0 to 1")
    add("--spacing", metavar="NAME", help="leading, trailing or linspace")


def run(arguments: argparse.Namespace) -> None:
    from holdover.api.loading import load
    from holdover.report.pictures import check_writable, save_picture

    out = Path(arguments.out).expanduser()
    check_writable(out, "--out")
    loaded = load(arguments.run, checkpoint=arguments.checkpoint, trust=arguments.trust)
    if not hasattr(loaded, "sample_grid"):
        raise UserError(f"{arguments.run} is not a diffusion run; try `holdover eval`")
    how = {key: getattr(arguments, key) for key in ("seed", "label", *_HOW)}
    save_picture(loaded.sample_grid(arguments.count, **how), out)
    print(f"Drew {arguments.count} image{'s' * (arguments.count > 1)} in {arguments.out}.")
