"""List a run's parameters and buffers: name, shape, dtype and a summary."""

import argparse
from typing import Any

from holdover.cli.arguments import add_run, load_run
from holdover.errors import printable
from holdover.report.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(arguments: argparse.Namespace) -> None:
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
