"""Make a run from a Darknet cfg and its weights, for `predict`, `inspect` and `holdover.load`.

example:
  holdover import-darknet yolo.cfg yolo.weights --names coco.names --out runs/yolo
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="CFG")
    parser.add_argument("weights", metavar="WEIGHTS")
    parser.add_argument("--out", required=True, metavar="RUN", help="a new folder")
    parser.add_argument("--names", metavar="FILE", help="class names, one a line")
    parser.add_argument(
        "--dialect",
        choices=("pjreddie", "alexeyab"),
        help="whose Darknet to match (default: guessed from the two files)",
    )


def run(arguments: argparse.Namespace) -> None:
    from holdover.report.progress import say
    from holdover.report.summary import program, typed
    from holdover.tasks.darknet.importing import import_darknet

    given = arguments.cfg, arguments.weights, arguments.out, arguments.names, arguments.dialect
    where = typed(import_darknet(*given).path)
    say(f"Next:\n  {program()} predict {where} IMAGE_OR_FOLDER\n  {program()} inspect {where}")
