"""Checksums for a checkpoint's files, because Orbax would restore a flipped bit unnoticed."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from holdover.runs.files import sync
from holdover.runs.parsing import MOST_BYTES

MANIFEST = "SHA256SUMS"

# No step of a listed path begins with a dot or is empty, so no path can leave the folder.
_LINE = re.compile(r"[0-9a-f]{64}  (\w[\w.-]*(?:/\w[\w.-]*)*)")


def seal(folder: Path) -> None:
    """Records every file below `folder`, as `sha256sum` would, and waits for the disk."""
    paths = sorted(folder.rglob("*"))
    names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    with ThreadPoolExecutor(4) as pool:  # Hashing and syncing release the interpreter's lock.
        synced = pool.map(sync, paths)
        lines = pool.map(partial(_line, folder), names)
        (folder / MANIFEST).write_text("".join(f"{line}\n" for line in lines))
        list(synced)
    sync(folder / MANIFEST)
    sync(folder)


def is_intact(folder: Path, part: str) -> bool:
    """Whether the file or folder `part` is as it was sealed. Reads no other part."""
    try:
        with (folder / MANIFEST).open(encoding="ascii") as manifest:
            lines = [_LINE.fullmatch(line) for line in manifest.read(MOST_BYTES).splitlines()]
        wanted = {line[0]: line[1] for line in lines if line and line[1].split("/")[0] == part}
        is_listed = all(lines) and bool(wanted)
        return is_listed and all(_line(folder, name) == line for line, name in wanted.items())
    except (OSError, ValueError):
        return False


def _line(folder: Path, name: str) -> str:
    with (folder / name).open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name}"
