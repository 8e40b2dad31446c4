"""What a stored run has seen: from its record, or else from its data and the runs before it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from holdover.config.parts import Part
from holdover.config.schema import validate
from holdover.data import ImageData, Preprocessing
from holdover.data.seen import Samples
from holdover.errors import UserError, blame, without_warnings
from holdover.models.pretrained import hashes_in
from holdover.runs.folder import RunFolder
from holdover.tasks import Context
from holdover.tasks.lookup import spec_of

if TYPE_CHECKING:
    from holdover.tasks.vision.data_config import Data

_OWN_SPLIT = "own_split"


class History(NamedTuple):
    seen: Samples
    unknown: list[RunFolder]  # the runs that have no record, and whose data is not at hand


@dataclass(frozen=True, kw_only=True)
class _FromExport(Context):
    """That of a new run whose `model.pretrained` was exported from another run."""

    seen: Samples


def with_pretrained(context: Context, model: Any) -> Context:
    """The context in which nothing is held out that the weights of `model.pretrained` saw."""
    source = None if isinstance(model, Part) else getattr(model, "pretrained", None)
    hashes = hashes_in(source) if source and not context.folder else None
    if not hashes:
        return context
    with blame(f"model.pretrained={source}: its record of the images that it saw"):
        return _FromExport(**vars(context), seen=Samples.from_hashes(json.loads(hashes)))


def record_of(data: ImageData, section: "Data", context: Context) -> dict[str, np.ndarray]:
    """What a new run stores: all that it and its sources have seen, and its own split."""
    seen = data.samples.followed_by(_seen_at_first(section, context)).seen()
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
            data = _original_data(
                folder, replace(context, folder=None, source=None, teachers=()), at_hand
            )
            if data:
                seen = seen.followed_by(data.samples.seen())
            else:
                unknown.append(folder)
        if source:
            folder = RunFolder(Path(source["run"]))
        if not folder.is_run():
            return History(seen, [*unknown, folder])
    return History(seen, unknown)


def known_history(folder: RunFolder, context: Context, section: "Data", *others: "Data") -> Samples:
    """What the run has seen that may be among the images of `section`. It stops if unknown."""
    seen, unknown = history_of(folder, context, [section, *others])
    if unknown and not section.unseen:
        raise UserError(
            f"{unknown[0].path} has no record of the images that it saw, and its data is not at "
            "hand as it was; restore that data and keep new images in another folder, "
            "or add data.unseen=true if it saw none of these images"
        )
    return seen


def inherited(section: "Data", context: Context) -> Samples:
    """What a new run's first weights and teachers have seen, as it counts for these images."""
    return vouched(_seen_at_first(section, context), section)


def vouched(seen: Samples, section: "Data") -> Samples:
    """Two hospitals may both number their patients from 1, which only the user can know."""
    return seen.without_groups() if section.unseen else seen


def _seen_at_first(section: "Data", context: Context) -> Samples:
    seen = context.seen if isinstance(context, _FromExport) else Samples.none()
    for folder in filter(None, (context.source, *context.teachers)):
        seen = seen.followed_by(known_history(folder, context, section))
    return seen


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
            sections = [theirs.data, *sections] if not isinstance(theirs.data, Part) else sections
    for section in sections:
        # Warnings about data that is not being trained on or scored would only confuse.
        with suppress(UserError), without_warnings("holdover.data"):
            preprocessing = Preprocessing.from_json(metadata["preprocessing"])
            data = section.prepare(context, preprocessing, labelled=len(metadata["classes"]) > 1)
            if data.fingerprint == folder.info()["fingerprint"]:
                return data
    return None
