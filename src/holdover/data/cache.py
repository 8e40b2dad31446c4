"""Decodes a source once, into a file that is then mapped into memory.

Each origin has a folder and a lock. An entry is written under another name and renamed when it is
whole, so a kill leaves only a draft. The next job removes it, whatever data that job reads.
"""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
from filelock import FileLock, Timeout

from holdover.data.copies import IDENTITY, identities_of
from holdover.data.files import cache_folder, each, private_folder
from holdover.data.images import open_image, peek
from holdover.data.preprocessing import Preprocessing, convert, full_scale
from holdover.data.source import Pictures, Source, in_blocks
from holdover.errors import UserError
from holdover.report.progress import progress_bar, say
from holdover.runs.files import sync, write_atomically

_VERSION = 2  # Raise this whenever the same files would decode to other bytes or names.


class Survey(NamedTuple):
    """A source's median height and width, and the channels and peak that lose nothing of it."""

    height: int
    width: int
    channels: int
    peak: int


class Decoded(NamedTuple):
    pixels: np.ndarray  # [n, h, w, c], mapped from the disk
    identities: np.ndarray  # [n], of each picture at its own size
    preprocessing: Preprocessing


def decode(source: Source, choose: Callable[[Survey], Preprocessing]) -> Decoded:
    home = cache_folder() / "decoded" / entry_name(source.origin)
    _remove_abandoned_drafts(home.parent)
    with locked(home):
        version = home / entry_name(_VERSION, PIL.__version__, source.stamp())
        for outdated in set(home.iterdir()) - {version}:
            shutil.rmtree(outdated, ignore_errors=True)  # A job that has it mapped keeps its copy.
        version.mkdir(exist_ok=True)
        preprocessing = choose(_saved_survey(source, version / "survey.json"))
        entry = version / entry_name(preprocessing)
        shape = (len(source), *preprocessing.shape)
        size = int(np.prod(shape)) * preprocessing.dtype.itemsize
        if _sizes(entry) != {"pixels": size, "identities": len(source) * IDENTITY.itemsize}:
            _build(source, preprocessing, entry, size)
        pixels = np.memmap(entry / "pixels", preprocessing.dtype, "r", shape=shape)
        return Decoded(pixels, np.fromfile(entry / "identities", IDENTITY), preprocessing)


@contextmanager
def locked(folder: Path, doing: str = "preparing the same data") -> Iterator[None]:
    """Creates a folder of the cache, and keeps other jobs out of it."""
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        private_folder(folder.parent.name)
        folder.mkdir(exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            say(f"Waiting for another job that is {doing}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise UserError(
            f"cannot write the cache in {cache_folder()} ({error.strerror or error}); "
            "set HOLDOVER_CACHE to another folder"
        ) from error


def _remove_abandoned_drafts(decoded: Path) -> None:
    """Removes the drafts whose lock is free: a live job holds the lock while it writes one."""
    with suppress(OSError):  # `locked` explains a cache that cannot be used.
        for draft in list(decoded.glob("*/*/draft")):
            with suppress(OSError), FileLock(draft.parents[1].with_suffix(".lock"), timeout=0):
                shutil.rmtree(draft)


def entry_name(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:20]


def _sizes(entry: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in entry.glob("[a-z]*")}


def _saved_survey(source: Source, file: Path) -> Survey:
    try:
        return Survey(*json.loads(file.read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError, TypeError):
        survey = _survey(source)
        write_atomically(file, json.dumps(survey))
        return survey


def _survey(source: Source) -> Survey:
    seen: Counter[Survey] = Counter()
    with progress_bar("Measuring images", len(source)) as advance:
        try:
            for survey, count in each(_measure, source.pictures()):
                seen[survey] += count
                advance(count)
        except UserError:
            # Headers show only some of the broken files. Decoding them all lists the rest too.
            for _ in each(_load, source.pictures()):
                pass
            raise
    heights, widths, channels, peaks = np.repeat(list(seen), list(seen.values()), axis=0).T
    return Survey(*map(int, (np.median(heights), np.median(widths), max(channels), max(peaks))))


def _measure(pictures: Pictures) -> tuple[Survey, int]:
    if isinstance(pictures, Path):
        height, width, channels, deep = peek(pictures)
        if not deep:
            return Survey(height, width, channels, 255), 1
    block = _load(pictures)
    count, height, width, channels = block.shape
    peak = full_scale(65535 if block.dtype == np.float32 else block.max())
    return Survey(height, width, channels, peak), count


def _load(pictures: Pictures) -> np.ndarray:
    return open_image(pictures)[None] if isinstance(pictures, Path) else pictures


def _build(source: Source, preprocessing: Preprocessing, entry: Path, size: int) -> None:
    def work(pictures: Pictures) -> tuple[np.ndarray, np.ndarray]:
        block = _load(pictures)
        return convert(block, preprocessing), identities_of(block, preprocessing.peak)

    draft = entry.with_name("draft")
    for leftover in (draft, entry):
        shutil.rmtree(leftover, ignore_errors=True)
    if size > (free := shutil.disk_usage(entry.parent).free):
        raise UserError(
            f"the decoded images need {size / 1e9:.1f} GB, and {cache_folder()} has "
            f"{free / 1e9:.1f} GB free; lower data.size, or set HOLDOVER_CACHE to another folder"
        )
    draft.mkdir()
    try:
        with (
            (draft / "pixels").open("wb") as pixels,
            (draft / "identities").open("wb") as identities,
            progress_bar("Decoding images", len(source)) as advance,
        ):
            for block, own in each(work, _pieces(source, size // len(source))):
                pixels.write(block.data)
                identities.write(own.tobytes())
                advance(len(block))
        for file in draft.iterdir():
            sync(file)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _pieces(source: Source, row_bytes: int) -> Iterator[Pictures]:
    """Cuts blocks so that they stay small in memory when their pictures are enlarged."""
    for pictures in source.pictures():
        if isinstance(pictures, Path):
            yield pictures
        else:
            yield from in_blocks(pictures, row_bytes)
