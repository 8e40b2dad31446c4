"""The `compare` command."""

import argparse
import re
import shutil
import sys
from pathlib import Path

from holdover.errors import UserError

_OPTIONS = (
    *("value", "reduce", "by", "select", "exclude", "baseline", "reach", "iqm"),
    *("per", "scale", "at", "rename", "lower", "higher", "step", "restart"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def repeatable(option: str, metavar: str, help: str) -> None:
        parser.add_argument(option, action="append", default=[], metavar=metavar, help=help)

    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a run, a sweep, another tool's log or folder of logs, or a CSV with a seed column",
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
        "--baseline",
        metavar="TEXT",
        help="the group to compare with (default: the first, or the leader of until_decided)",
    )
    repeatable("--reach", "NAME=VALUE", "add the steps and time until NAME first reaches VALUE")
    parser.add_argument("--iqm", action="store_true", help="pool runs by their interquartile mean")
    parser.add_argument("--per", metavar="KEY", help="give each task its own rows: --per env.id")
    parser.add_argument(
        "--scale",
        metavar="FILE",
        help="a CSV of each task's low and high; adds a row over all tasks",
    )
    repeatable("--at", "NAME=VALUE", "compare at one budget, such as env_steps=1e5")
    repeatable("--rename", "OLD=NEW", "rename a group, a part of its label, a task or a value")
    repeatable("--lower", "NAME", "say that lower is better for this value")
    repeatable("--higher", "NAME", "say that higher is better for this value")
    parser.add_argument(
        "--step",
        metavar="NAME",
        help="in another tool's log, the column of steps, or the tag whose steps count",
    )
    parser.add_argument(
        "--restart",
        choices=("add", "replace"),
        help="where such a log's steps begin again: count on, or keep only the later attempt",
    )
    parser.add_argument(
        "--format",
        choices=("table", "md", "latex", "csv", "json"),
        default="table",
        help="default: table",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw curves to a .png, .svg or .pdf file"
    )
    parser.add_argument("--against", choices=("steps", "time"), help="the plot's only x axis")
    parser.add_argument(
        "--band",
        choices=("ci", "std", "sem", "range", "runs", "none"),
        help="what surrounds a curve in the plot (default: ci, the 95%% interval)",
    )
    parser.add_argument("--log", action="store_true", help="plot values on a logarithmic axis")


def run(arguments: argparse.Namespace) -> None:
    """Compare runs: which choice is better and by how much, as a table or a plot."""
    from holdover.comparison import compare

    given = vars(arguments)
    look = {name: given[name] for name in ("against", "band", "log") if given[name]}
    if look and not arguments.plot:
        raise UserError(f"--{next(iter(look))} has no effect without a plot; add --plot FILE")
    if arguments.plot:
        from holdover.comparison.plots import check_plot, save

        check_plot(arguments.plot.expanduser())
    comparison = compare(*arguments.paths, **{name: given[name] for name in _OPTIONS})
    if arguments.plot:
        figure = comparison.plot(**look)
        save(figure, arguments.plot.expanduser())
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
        print(f"The curves are drawn in {arguments.plot}. {figure.caption}", file=sys.stderr)
