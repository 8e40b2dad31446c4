"""Arguments that several commands share."""

import argparse
from pathlib import Path


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "--checkpoint",
        type=lambda text: int(text) if text.isdecimal() else text,
        default="last",
        metavar="last|best|EPOCH",
        help="which one (default: last)",
    )
    parser.add_argument(
        "--trust", action="store_true", help="import the code that the run's config names"
    )


def add_overrides(parser: argparse.ArgumentParser, examples: str) -> None:
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help=f"such as {examples}"
    )


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-dir",
        "-cd",
        type=lambda text: Path(text).resolve() if text else None,
        metavar="DIR",
        help="a folder of your own config groups and modules",
    )
