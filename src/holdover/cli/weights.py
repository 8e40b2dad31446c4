"""The commands that show or convert weights: `inspect`, `export` and the two imports."""

import argparse
from typing import Any

from holdover.cli.arguments import add_run, load_run
from holdover.errors import printable
from holdover.report.tables import table


def inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def inspect(arguments: argparse.Namespace) -> None:
    """List a run's parameters and buffers: name, shape, dtype and a summary."""
    from holdover.core.buffers import named_leaves

    arguments.changed_code = True  # The arrays are the same whatever the code.
    loaded = load_run(arguments)
    which = f"{arguments.checkpoint} " if isinstance(arguments.checkpoint, str) else ""
    print(printable(f"{arguments.run}: the {which}checkpoint, after epoch {loaded.epoch}"))
    for title, collection in (("parameters", "params"), ("buffers", "batch_stats")):
        leaves = dict(named_leaves(loaded._arrays.get(collection, {})))
        print(f"\n{sum(leaf.size for leaf in leaves.values()):,} {title}")
        header = ("name", "shape", "dtype", "mean", "std", "min", "max")
        if leaves:
            print(table([header, *(_row(name, leaf) for name, leaf in leaves.items())], "<<<>>>>"))


def _row(name: str, leaf: Any) -> tuple[object, ...]:
    values = leaf.astype(float)
    summary = (values.mean(), values.std(), values.min(), values.max())
    return (name, list(leaf.shape), leaf.dtype, *(f"{value:.4g}" for value in summary))


def export_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="an .onnx or a .safetensors")


def export(arguments: argparse.Namespace) -> None:
    """Write a run's model to a file that needs no JAX.

    FILE.onnx is the whole inference pass, checked in ONNX Runtime.
    FILE.safetensors is the parameters and buffers by name; a ResNet's have torchvision's names.
    """

    loaded = load_run(arguments)
    difference = loaded.export(arguments.out)
    agreement = f"to {difference:.1e}" if difference else "exactly"
    print(f"Wrote {printable(arguments.out)}. Read back, it agrees with the run {agreement}.")


def import_darknet_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="CFG", help="the network's .cfg file")
    parser.add_argument("weights", metavar="WEIGHTS", help="its .weights file")
    parser.add_argument("--out", required=True, metavar="RUN", help="a new folder")
    parser.add_argument("--names", metavar="FILE", help="class names, one a line")
    parser.add_argument(
        "--dialect",
        choices=("pjreddie", "alexeyab"),
        help="whose Darknet to match (default: guessed from the two files)",
    )


def import_darknet(arguments: argparse.Namespace) -> None:
    """Make a run from a Darknet cfg and its weights, for `predict`, `inspect` and `holdover.load`.

    example:
      holdover import-darknet yolo.cfg yolo.weights --names coco.names --out runs/yolo
    """
    from holdover.report.progress import say
    from holdover.report.summary import program, typed
    from holdover.tasks.darknet import importing

    given = arguments.cfg, arguments.weights, arguments.out, arguments.names, arguments.dialect
    where = typed(importing.import_darknet(*given).path)
    say(f"Next:\n  {program()} predict {where} IMAGE_OR_FOLDER\n  {program()} inspect {where}")


def import_diffusers_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="ID_OR_FOLDER", help="a pipeline with a UNet2DModel")
    parser.add_argument("--out", required=True, metavar="RUN", help="a new folder")


def import_diffusers(arguments: argparse.Namespace) -> None:
    """Make a run from a UNet that diffusers has saved, for `sample`, `inspect` and `holdover.load`.

    example:
      holdover import-diffusers google/ddpm-cifar10-32 --out runs/cifar
    """
    from holdover.report.progress import say
    from holdover.report.summary import program, typed
    from holdover.tasks import diffusers

    where = typed(diffusers.import_diffusers(arguments.source, arguments.out).path)
    say(f"Next:\n  {program()} sample {where} --out grid.png --count 16")
