"""The names of samples that are written one to a file."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from holdover.data.files import EXTENSIONS, is_clutter, some
from holdover.errors import UserError
from holdover.report.outputs import check_outputs

_LONGEST_CLASS = 40  # characters


def sample_paths(
    folder: Path, classes: Sequence[str | None], inputs: Iterable[object]
) -> list[Path]:
    """A path for each sample, which ends in its class or its source's name unless that is None.

    A tool that scores a folder takes every image in it, so the folder may hold only samples that
    will be written again. None of them may be among the `inputs`.
    """
    endings = {c: "_" + re.sub(r"[^\w-]+", "_", c)[:_LONGEST_CLASS] for c in set(classes) if c}
    names = [
        f"{number:06d}{endings.get(name or '', '')}.png" for number, name in enumerate(classes)
    ]
    replaced, images = set(names), (p for p in folder.glob("*") if p.suffix.lower() in EXTENSIONS)
    others = sorted(p.name for p in images if not (is_clutter(p.name) or p.name in replaced))
    if others:
        raise UserError(f"{folder} holds other images ({some(others, 3)}); choose an empty folder")
    paths = [folder / name for name in names]
    check_outputs(paths, "--out", (".png",), inputs)
    return paths
