"""The one writer of files outside a run. It replaces only what it wrote itself.

Each output's place and bytes are hashed into a ledger in the user's state folder. That serves every
format, adds nothing to the file or beside it, and tells an edited output from an untouched one.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs

from holdover.errors import UserError
from holdover.runs.files import replacing

_log = logging.getLogger(__name__)


def check_outputs(
    paths: Iterable[Path], option: str, suffixes: Sequence[str], inputs: Iterable[object] = ()
) -> None:
    """Refuses paths that must not or cannot be written. Call it before the slow work.

    Args:
        paths: The files to be written.
        option: What the user named them with, such as `--out`.
        suffixes: The endings that they may have, the usual ones first.
        inputs: What the work reads. Whatever names no file is ignored, so a config's values do.
    """
    read = set(map(_identity, inputs)) - {None}
    for path in paths:
        if path.suffix.lower() not in suffixes or path.is_dir():
            endings = " or ".join(suffixes[:3])
            raise UserError(f"{option}: {path} must be a file; end the name in {endings}")
        folder = next(parent for parent in _target(path).parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UserError(f"{option}: cannot write in {folder}; choose another folder")
        if _identity(path) in read:
            raise UserError(f"{option}: it would replace {path}, an input; choose another name")
        _refuse_replacing(path, f"{option}: it")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Gives a draft with the suffix of `path`, and puts it in place, whole, when the block ends."""
    target = _target(path)
    with replacing(target, path.suffix) as draft:
        yield draft
        # This comes first, so that no kill and no second writer finds the file unrecorded.
        for entry in _entries(target, draft):
            _record(entry)
        _refuse_replacing(path, "the output")  # The user may have saved a file there meanwhile.
        with suppress(OSError):
            shutil.copymode(target, draft)


def is_own(path: Path) -> bool:
    """Whether `writing` wrote this file, and nobody has changed or renamed it."""
    with suppress(OSError):
        if path.is_file():
            return any(map(_is_recorded, _entries(_target(path), path)))
    return False


def _refuse_replacing(path: Path, subject: str) -> None:
    if not os.path.lexists(_target(path)):
        return
    if not is_own(path):
        why = "is not an untouched output of Holdover's"
    elif not path.stat().st_mode & 0o200:
        why = "is read-only"
    else:
        return
    raise UserError(
        f"{subject} would replace {path}, which {why}; choose another name, or delete that file"
    )


def _target(path: Path) -> Path:
    """A link is the user's, so it stays, and the file that it leads to is the output."""
    return Path(os.path.realpath(path))


def _identity(source: object) -> tuple[int, int] | None:
    """What all the names of one file share."""
    if isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError, RuntimeError):
            status = Path(source).expanduser().stat()
            return status.st_dev, status.st_ino
    return None


def _entries(target: Path, content: Path) -> list[bytes]:
    """One entry for these bytes at this path, and one that follows the file if its folder moves.

    The bytes alone would not do: a user's own mask may equal a predicted one.
    """
    with content.open("rb") as file:
        digest, status = hashlib.file_digest(file, "sha256").digest(), os.fstat(file.fileno())
    places = target, f"{status.st_ino} {status.st_mtime_ns} {target.name}"
    hashes = (hashlib.sha256(digest + os.fsencode(place)).hexdigest() for place in places)
    return [f"{text[:32]}\n".encode() for text in hashes]


def _ledger(entry: bytes) -> Path:
    """The ledger is split into 256 files, so that a look-up is quick after a million outputs."""
    return platformdirs.user_state_path("holdover") / "outputs" / entry[:2].decode()


def _is_recorded(entry: bytes) -> bool:
    return _ledger(entry).exists() and entry in _ledger(entry).read_bytes()


def _record(entry: bytes) -> None:
    ledger = _ledger(entry)
    try:
        ledger.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ledger.open("ab") as file:
            file.write(entry)
    except OSError as error:
        _warn_once(ledger.parent, error.strerror)


@cache
def _warn_once(folder: Path, why: str | None) -> None:
    _log.warning(
        "cannot note the output in %s (%s), so Holdover will refuse to write it again; "
        "set XDG_STATE_HOME to a folder that you can write",
        folder,
        why,
    )
