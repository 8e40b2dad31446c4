"""Write a run's model to a file that needs no JAX.

FILE.onnx is the whole inference pass, checked in ONNX Runtime.
FILE.safetensors is the parameters and buffers by name; a ResNet's have torchvision's names.
"""

import argparse

from holdover.cli.arguments import add_run, load_run
from holdover.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="an .onnx or a .safetensors")


def run(arguments: argparse.Namespace) -> None:

    loaded = load_run(arguments)
    difference = loaded.export(arguments.out)
    agreement = f"to {difference:.1e}" if difference else "exactly"
    print(f"Wrote {printable(arguments.out)}. Read back, it agrees with the run {agreement}.")
