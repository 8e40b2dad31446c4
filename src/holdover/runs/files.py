"""Writes that survive a kill, checksums, and staying inside a folder that another has prepared."""

import errno
import hashlib
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from holdover.errors import UserError
from holdover.runs.parsing import MOST_BYTES

DRAFT = ".draft-"  # starts the name of a file that is still being written
MANIFEST = "SHA256SUMS"

# No step of a listed path begins with a dot or is empty, so no path can leave the folder.
_LINE = re.compile(r"[0-9a-f]{64}  (\w[\w.-]*(?:/\w[\w.-]*)*)")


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


def seal(folder: Path) -> None:
    """Records every file below `folder`, as `sha256sum` would, and waits for the disk.

    A checkpoint needs it, because its reader would restore a flipped bit unnoticed.
    """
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
