"""Checksums for a checkpoint's files: Orbax restores a flipped bit in silence."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from holdover.runs.files import sync

_MANIFEST = "SHA256SUMS"


def seal(folder: Path) -> None:
    """Records every file below `folder`, as `sha256sum` would, and waits for the disk."""
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    with ThreadPoolExecutor(4) as pool:  # hashing lets go of the interpreter
        (folder / _MANIFEST).write_text("".join(pool.map(partial(_line, folder), files)))
    for path in [*folder.rglob("*"), folder]:
        sync(path)


def is_intact(folder: Path, part: str) -> bool:
    """Whether the file or folder `part` is as it was sealed. Reads no other part."""
    try:
        lines = (folder / _MANIFEST).read_text().splitlines(keepends=True)
        paths = {line: Path(line.split(maxsplit=1)[1].strip()) for line in lines}
        wanted = {line: path for line, path in paths.items() if path.parts[0] == part}
        return bool(wanted) and all(_line(folder, folder / p) == line for line, p in wanted.items())
    except (OSError, ValueError, IndexError):
        return False


def _line(folder: Path, path: Path) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{digest}  {path.relative_to(folder).as_posix()}\n"
