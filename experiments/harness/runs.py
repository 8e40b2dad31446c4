"""Telling whether two runs came out the same."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from holdover.core.checkpoints import Checkpoints
from holdover.runs.folder import RunFolder


def contents(path: str | Path) -> dict[str, Any]:
    """What two runs of one seed must agree on: the log without its times, and each item's bits."""
    folder = RunFolder.open(path)
    log = [{k: v for k, v in row.items() if not k.endswith("_time")} for row in folder.rows()]
    last = Checkpoints(folder.checkpoints).newest_first()[0]
    items = {item.name: last.read(item.name) for item in last.path.iterdir() if item.is_dir()}
    assert {"model", "trainer"} <= set(items)
    return {"log": log} | jax.tree.map(lambda x: (x.dtype, x.shape, np.asarray(x).tobytes()), items)


def differences(one: str | Path, other: str | Path) -> list[str]:
    ours, theirs = contents(one), contents(other)
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
