"""Writes that survive a kill, and stay inside a folder that someone else may have prepared."""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from holdover.errors import UserError

DRAFT = ".draft-"  # starts the name of a file that is still being written


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to an OSError that names no file, as a failed write does not."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path, suffix: str | None = None) -> Iterator[Path]:
    """Gives the file to write. Readers of `path` see the old one or the new one, never a part.

    The draft is this writer's alone. It ends in `suffix`, or else as `path` does, since that tells
    a picture's format. A link at `path` is replaced, and what it led to stays as it was.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.absolute().with_name(f"{DRAFT}{secrets.token_hex(8)}{suffix or path.suffix}")
    try:
        with naming(path):
            yield draft
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def append_line(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")
    sync(path)


def remove_folder(path: Path) -> None:
    """Removes a folder, if there is one. Of a link, it removes only the link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path, ignore_errors=True)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    # Windows cannot open a folder, and flushes only a file that is open for writing.
    is_windows = sys.platform == "win32"
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder either.
        if not (error.errno in (errno.EINVAL, errno.ENOTSUP) and path.is_dir()):
            raise
    finally:
        os.close(descriptor)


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
