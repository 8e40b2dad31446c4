"""Draw images from a diffusion run, as one grid or one to a file.

What is not given is taken from the `sample` section of the run's config.

examples:
  holdover sample RUN --out grid.png
  holdover sample RUN --out sevens.png --label 7 --guidance 2 --sampler ddim --steps 50
  holdover sample RUN --out samples/ --count 1000
  holdover sample RUN --out filled.png --init-image photo.png --mask hole.png
  holdover sample RUN --out varied.png --init-image photo.png --strength 0.4
"""

import argparse
import os
from pathlib import Path
from typing import Any

from holdover.cli.arguments import add_run, load_run
from holdover.errors import UserError

_HOW = ("sampler", "steps", "spacing", "eta", "guidance", "init_image", "mask", "strength")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE.png|FOLDER/", help="one grid, or single images")
    add(
        "--count",
        type=int,
        metavar="N",
        help="how many (default: 100, or one for each in a folder to change)",
    )
    add("--seed", type=int, default=0, metavar="N", help="of the noise (default: 0)")
    add("--label", metavar="K", help="one class, by name; by default the classes take turns")
    add("--guidance", type=float, metavar="W", help="1 is no guidance, and 0 ignores the label")
    add("--sampler", metavar="NAME", help="ddpm, ddim or dpm_solver")
    add("--steps", type=int, metavar="N", help="calls of the model for each image")
    add("--eta", type=float, metavar="E", help="ddim's noise, from 0 to 1")
    add("--spacing", metavar="NAME", help="leading, trailing or linspace")
    add("--init-image", metavar="IMAGE_OR_FOLDER", help="change this; several take turns")
    add("--mask", metavar="IMAGE_OR_FOLDER", help="inpaint where this is white, and keep the rest")
    add(
        "--strength",
        type=float,
        metavar="S",
        help="how much noise --init-image gets, up to 1 (default: 0.5, or 1 with --mask)",
    )


def run(arguments: argparse.Namespace) -> None:
    from holdover.data import find_images
    from holdover.report.outputs import check_outputs
    from holdover.report.pictures import PICTURE_SUFFIXES, save_picture

    out = Path(arguments.out).expanduser()
    is_folder = arguments.out.endswith(("/", os.sep)) or out.is_dir()
    if not (is_folder or out.suffix):
        raise UserError(
            f"--out: write {arguments.out}.png for a grid, or {arguments.out}/ for single images"
        )
    if not is_folder:
        sources = [source for source in (arguments.init_image, arguments.mask) if source]
        check_outputs([out], "--out", PICTURE_SUFFIXES, find_images(sources) if sources else ())
    loaded: Any = load_run(arguments)
    if not hasattr(loaded, "save_samples" if is_folder else "sample_grid"):
        raise UserError(f"{arguments.run} is not a diffusion run; try `holdover eval`")
    if (count := arguments.count) is None:
        is_many = arguments.init_image and Path(arguments.init_image).expanduser().is_dir()
        count = len(find_images(arguments.init_image)) if is_many else 100
    how = {key: getattr(arguments, key) for key in ("seed", "label", *_HOW)}
    if is_folder:
        loaded.save_samples(count, out, **how)
    else:
        save_picture(loaded.sample_grid(count, **how), out)
    print(f"Drew {count} image{'s' * (count > 1)} in {arguments.out}.")
