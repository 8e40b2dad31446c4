"""Compare runs: means over seeds with 95% intervals, as a table or a plot."""

import argparse
import re
import shutil
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def repeatable(option: str, metavar: str, help: str) -> None:
        parser.add_argument(option, action="append", default=[], metavar=metavar, help=help)

    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a run, a sweep, or another tool's progress.txt, progress.csv or monitor.csv",
    )
    repeatable("--value", "NAME", "a logged value (default: the main metric and epoch_time)")
    parser.add_argument(
        "--reduce",
        choices=("last", "best", "mean"),
        help="how a run's epochs become one number (default: mean for times, else last)",
    )
    repeatable("--by", "KEY", "group by this config key alone; machines are still kept apart")
    repeatable("--select", "TEXT", "keep runs with this key=value, or text in their label or path")
    repeatable("--exclude", "TEXT", "leave such runs out")
    parser.add_argument(
        "--baseline", metavar="TEXT", help="the group that ratios refer to (default: the first)"
    )
    repeatable("--reach", "NAME=VALUE", "add the steps and time until NAME first reaches VALUE")
    parser.add_argument("--iqm", action="store_true", help="pool runs by their interquartile mean")
    parser.add_argument(
        "--format", choices=("table", "md", "csv", "json"), default="table", help="default: table"
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw curves to a .png, .svg or .pdf file"
    )


def run(arguments: argparse.Namespace) -> None:
    from holdover.comparison import compare

    options = ("value", "reduce", "by", "select", "exclude", "baseline", "reach", "iqm")
    comparison = compare(*arguments.paths, **{name: getattr(arguments, name) for name in options})
    if arguments.plot:
        from holdover.comparison.plots import save

        save(comparison.plot(), arguments.plot.expanduser())
    # A pipe gets each row on one line, for grep.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
    text = comparison.text(arguments.format, width=width)
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = re.sub("[\u2580-\u259f]", "#", text).encode(encoding, "replace").decode(encoding)
    sys.stdout.write(text)
    if arguments.format in ("csv", "json"):
        sys.stderr.writelines(f"{note}\n" for note in comparison.notes)
    if arguments.plot:
        print(f"The curves are drawn in {arguments.plot}.", file=sys.stderr)
