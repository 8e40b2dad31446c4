"""Classify images, with the run's own preprocessing and class names."""

import argparse
import json

from holdover.cli.arguments import add_run
from holdover.errors import UserError
from holdover.report.tables import table

_READ_AT_ONCE = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("images", metavar="IMAGE_OR_FOLDER", nargs="+")
    parser.add_argument("--json", action="store_true", help="print one JSON object an image")


def run(arguments: argparse.Namespace) -> None:
    from holdover.api.kinds.classify import ClassifierRun
    from holdover.api.loading import load
    from holdover.data import find_images

    loaded = load(arguments.run, checkpoint=arguments.checkpoint, trust=arguments.trust)
    if not isinstance(loaded, ClassifierRun):
        raise UserError(f"{arguments.run} is not an image classifier; try `holdover eval`")
    paths = find_images(arguments.images)
    pieces = (paths[i : i + _READ_AT_ONCE] for i in range(0, len(paths), _READ_AT_ONCE))
    rows = [row for piece in pieces for row in loaded.predict(piece)]
    found = [
        (path, loaded.classes[row.argmax()], row) for path, row in zip(paths, rows, strict=True)
    ]
    if arguments.json:
        objects = [
            {
                "path": str(path),
                "label": label,
                "probabilities": dict(zip(loaded.classes, row.tolist(), strict=True)),
            }
            for path, label, row in found
        ]
        print(json.dumps(objects))
    else:
        print(table([(path, label, f"{row.max():.3f}") for path, label, row in found], "<<>"))
