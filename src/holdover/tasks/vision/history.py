"""What a stored run has seen: from its record, or else from its data and the runs before it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from holdover.config.schema import Custom, validate
from holdover.data import ImageData, Preprocessing
from holdover.data.seen import Samples
from holdover.errors import UserError
from holdover.runs.folder import RunFolder
from holdover.tasks import Context
from holdover.tasks.lookup import spec_of

if TYPE_CHECKING:
    from holdover.tasks.vision.data_config import Data

_OWN_SPLIT = "own_split"
_log = logging.getLogger(__name__)


class History(NamedTuple):
    seen: Samples
    unknown: list[RunFolder]  # the runs that have no record, and whose data is not at hand


def record_of(data: ImageData) -> dict[str, np.ndarray]:
    """What a new run stores: all that it and its sources have seen, and its own split."""
    seen = data.seen_before.followed_by(data.samples).seen()
    return seen._asdict() | {_OWN_SPLIT: data.samples.splits}


def stored_split(folder: RunFolder | None, count: int) -> np.ndarray | None:
    """The run's split, if it has a record of one for this many samples."""
    splits = folder.seen().get(_OWN_SPLIT) if folder else None
    return splits if splits is not None and splits.shape == (count,) else None


def history_of(folder: RunFolder, context: Context, at_hand: Sequence["Data"]) -> History:
    """Follows `init_from` back until a run has a record. `at_hand` may name a run's moved data."""
    seen, unknown, visited = Samples.none(), list[RunFolder](), set()
    while folder.path not in visited:
        visited.add(folder.path)
        record, source = folder.seen(), folder.info().get("init_from")
        if record:
            return History(seen.followed_by(_recorded(record, folder)), unknown)
        if "split_seed" in (folder.config().get("data") or ()):
            data = _original_data(folder, replace(context, folder=None, source=None), at_hand)
            if data:
                seen = seen.followed_by(data.samples.seen())
            else:
                unknown.append(folder)
        if source:
            folder = RunFolder(Path(source["run"]))
        if not folder.is_run():
            return History(seen, [*unknown, folder])
    return History(seen, unknown)


def inherited(section: "Data", classes: Sequence[str], context: Context) -> Samples | None:
    """What the source of a new run has seen. It stops where that may well be this data."""
    if context.source is None:
        return None
    seen, unknown = history_of(context.source, context, [section])
    for folder in [] if section.unseen else unknown:
        doubt = (
            f"init_from: {folder.path} has no record of the images that it saw, and its data is "
            "not at hand as it was"
        )
        has_these_classes = folder.is_run() and folder.metadata().get("classes") == list(classes)
        if has_these_classes or read_from(folder, section):
            raise UserError(
                f"{doubt}; restore that data and keep new images in another folder, "
                "or add data.unseen=true if it saw none of these images"
            )
        _log.warning(f"{doubt}; nothing links it to these images, so they count as new")
    return seen


def read_from(folder: RunFolder, section: "Data") -> bool:
    """Whether the run's images came from the path that `section` names."""
    theirs = folder.config()["data"].get("path") if folder.is_run() else None
    ours = getattr(section, "path", None)
    return bool(theirs and ours) and Path(str(theirs)).resolve() == Path(str(ours)).resolve()


def _recorded(record: dict[str, np.ndarray], folder: RunFolder) -> Samples:
    shape = np.shape(record.get("splits", ()))
    for name, empty in Samples.none()._asdict().items():
        if name not in record or (record[name].dtype, record[name].shape) != (empty.dtype, shape):
            raise UserError(f"{folder.path}: its seen.npz is damaged; restore it from a copy")
    return Samples(*(record[name] for name in Samples._fields))


def _original_data(
    folder: RunFolder, context: Context, at_hand: Sequence["Data"]
) -> ImageData | None:
    """Reads and splits the run's data again. Only its fingerprint shows that it is the same."""
    config, metadata = folder.config(), folder.metadata()
    sections = [section.with_split_of(config["data"]) for section in at_hand]
    if isinstance(config["task"], str):  # Code that the run names is never imported here.
        with suppress(UserError):
            theirs: Any = validate(spec_of(config).config, config)
            sections = [theirs.data, *sections] if not isinstance(theirs.data, Custom) else sections
    for section in sections:
        with suppress(UserError), _quiet():
            preprocessing = Preprocessing.from_json(metadata["preprocessing"])
            data = section.prepare(context, preprocessing, labelled=len(metadata["classes"]) > 1)
            if data.fingerprint == folder.info()["fingerprint"]:
                return data
    return None


@contextmanager
def _quiet() -> Iterator[None]:
    """Warnings about data that is not being trained on or scored would only confuse."""
    log = logging.getLogger("holdover.data")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
