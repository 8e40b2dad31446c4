"""Writes that survive a kill at any moment."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
