"""Keeps what is read and written inside a folder that someone else may have prepared."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from holdover.errors import UserError


def leads_outside(path: Path, folder: Path) -> bool:
    """Whether `path`, with all its links followed, lies outside `folder`. It need not exist."""
    # Unlike Path.resolve on Python 3.11, realpath does not raise on a loop of links.
    return not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def refuse_outside(path: Path, folder: Path) -> None:
    """Refuses a `path` that leads out of `folder`, and a pipe or a device, which could hang."""
    if path.parent == folder and path.name != ".." and _is_ordinary(path):
        return  # The usual case costs one system call, since `compare` opens thousands of files.
    if leads_outside(path, folder):
        raise UserError(
            f"{path} leads out of {folder}, to {os.path.realpath(path)}; "
            "remove the link, or add --trust (trust=True) if you made it yourself"
        )
    if not _is_ordinary(Path(os.path.realpath(path))):
        raise UserError(f"{path} is neither a file nor a folder; remove it")


def refuse_links(top: Path, folder: Path, *, skip: Path | None = None) -> None:
    """Applies `refuse_outside` to `top` and to everything below it, except `skip`."""
    refuse_outside(top, folder)
    unvisited = [os.fspath(top)]
    while unvisited:
        # A folder may be a file or absent, or be removed meanwhile by a run that is training.
        with suppress(OSError), os.scandir(unvisited.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    unvisited.append(entry.path)
                elif not entry.is_file(follow_symlinks=False) and Path(entry.path) != skip:
                    refuse_outside(Path(entry.path), folder)


def _is_ordinary(path: Path) -> bool:
    """Whether `path` itself is a file, a folder or absent, and so no link, pipe or device."""
    try:
        mode = path.lstat().st_mode
    except OSError:
        return True
    return stat.S_ISREG(mode) or stat.S_ISDIR(mode)
