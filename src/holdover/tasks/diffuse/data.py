"""What a diffusion model learns: images or vectors, each perhaps with a condition."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from holdover.config.parts import Part
from holdover.config.schema import Place
from holdover.data import ImageData, Preprocessing, Split
from holdover.data.copies import IDENTITY
from holdover.data.files import existing
from holdover.data.labels import from_label_arrays
from holdover.data.seen import Samples
from holdover.data.source import SPLITS, Source, numbered
from holdover.data.splits import SplitOptions, assign_splits
from holdover.errors import UserError, blame, suggest
from holdover.formats.numbers import is_number
from holdover.formats.tables import Row, is_missing, read_table
from holdover.tasks import Context
from holdover.tasks.vision.data_config import Data, OwnData
from holdover.tasks.vision.history import inherited, stored_split

REACH, _BINS = 4.0, 96  # The data's density is kept to this many deviations, in so many bins.


class Points(Data):
    path: Place | None
    columns: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Standardizing:
    """Stands for an image set's Preprocessing where the samples are vectors.

    The splits hold them standardised, which is done in float64 so that any range keeps its digits.
    """

    mean: np.ndarray
    std: np.ndarray
    density: np.ndarray  # of the first two standardised columns, for pictures
    peak = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def to_json(self) -> dict[str, int]:
        return {"size": len(self.mean)}


def prepare(
    section: Data, context: Context, *, conditional: bool, like: Preprocessing | None = None
) -> ImageData:
    """The splits' `labels` are class numbers, or else conditions in float32."""
    if not isinstance(section, Points | Part):
        data = section.prepare(context, like, labelled=conditional)
        is_multilabel = data.train.labels.ndim > 1
        return _relabelled(data, lambda split: np.float32(split.labels)) if is_multilabel else data
    given = _given(section, context)
    parts = given if isinstance(given, Mapping) else {"train": given}
    pairs = {name: x if _is_pair(x) else (x, None) for name, x in parts.items()}
    conditions = _conditions(pairs)
    if conditions is not None:
        pairs = {name: (samples, None) for name, (samples, _) in pairs.items()}
    is_labelled = conditional and conditions is None
    if any(_is_vectors(samples) for samples, _ in pairs.values()):
        data = _vectors(pairs, section, context, labelled=is_labelled)
    elif isinstance(section, Part):
        keys = {key: getattr(section, key) for key in Data.model_fields}
        arrays = OwnData.model_validate(keys | {"given": section.label})
        images = {name: x if y is None else (x, y) for name, (x, y) in pairs.items()}
        data = arrays.prepare(
            replace(context, objects={"data": images}), like, labelled=is_labelled
        )
    else:
        raise UserError("data.path: it must hold an array of (count, size)")
    if conditions is None:
        return data
    digest = hashlib.sha256(data.fingerprint.encode() + conditions.tobytes()).hexdigest()
    return replace(_relabelled(data, lambda split: conditions[split.index]), fingerprint=digest)


def as_conditions(values: Any, key: str) -> np.ndarray:
    """Vectors as (count, size), or images as (count, height, width, channels) from 0 to 1."""
    with blame(f"{key}: expected an array of numbers"):
        array = np.asarray(values)
        floats = array.astype(np.float32)
    if not (1 <= array.ndim <= 4 and array.size and np.isfinite(floats).all()):
        raise UserError(f"{key}: give a vector or an image of finite numbers for each sample")
    if array.ndim > 2 and array.dtype in (np.uint8, np.uint16):
        floats /= np.iinfo(array.dtype).max
    return floats[..., None] if array.ndim in (1, 3) else floats


def mixture() -> tuple[np.ndarray, np.ndarray]:
    """10,000 points from eight Gaussians on a ring, with the number of each one's Gaussian."""
    rng = np.random.RandomState(0)  # Unlike a Generator's, its draws never change.
    modes = rng.choice(8, 10_000, p=np.arange(3, 11) / 52)
    angles = modes * np.pi / 4
    centres = np.column_stack([100 + 40 * np.cos(angles), 4 * np.sin(angles)])
    return centres + rng.normal(0, [2, 0.2], centres.shape), modes


def _given(section: Points | Part, context: Context) -> Any:
    if isinstance(section, Part):
        part = context.part(section, "data")
        with blame(f"data: {section.label}"):
            return part() if callable(part) else part
    file = existing(section.path, "data.path") if section.path else None
    if file and file.suffix.lower() != ".npy":
        return _table(file, section.columns)
    if section.columns:
        raise UserError("data.columns: it chooses among the headings of a table; set data.path")
    with blame(f"data.path: cannot read {file}"):
        return np.load(file) if file else mixture()


def _table(file: Path, columns: tuple[str, ...] | None) -> np.ndarray:
    table = read_table(
        file, lambda cell: not (is_number(cell) or is_missing(cell)), key="data.path"
    )
    if table.header is None and table.rows:
        numbers = tuple(str(n + 1) for n in range(table.rows[0].width))
        table = replace(table, header=Row(0, numbers))
    elif table.header and any(
        is_number(c) for row in (*table.titles, table.header) for c in row[1]
    ):
        raise UserError(f"{file}, line {table.header.line}: expected only headings or only numbers")
    for name in set(columns or ()) - set(table.headings):
        raise UserError(f"data.columns: there is no {name}; {suggest(name, table.headings)}")
    found = dict(zip(table.rows, table.numbers(columns), strict=True))
    names = columns or [name for name in table.headings if any(name in x for x in found.values())]
    if not (names and table.records):
        raise UserError(f"data.path: {file} has no column of numbers")
    for row in table.records:
        for name in (name for name in names if name not in found[row]):
            raise UserError(f"{file}, line {row.line}: it has no {name}; fill it in or delete it")
    return np.array([[found[row][name] for name in names] for row in table.records])


def _is_pair(part: Any) -> bool:
    return isinstance(part, tuple) and len(part) == 2


def _is_vectors(samples: Any) -> bool:
    """An array or a DataFrame of two axes, or a list of rows of numbers."""
    if hasattr(samples, "ndim"):
        return samples.ndim == 2
    return isinstance(samples, list) and any(np.ndim(row) == 1 for row in samples[:1])


def _conditions(pairs: Mapping[str, tuple[Any, Any]]) -> np.ndarray | None:
    """What stands beside all the samples, in the order of their splits, unless it is classes."""
    parts = [pairs[name] for name in SPLITS if name in pairs]
    if not parts or any(beside is None for _, beside in parts):
        return None
    with blame("data: its labels or conditions"):
        joined = np.concatenate([beside for _, beside in parts])
    if joined.size == len(joined) and (joined.dtype.kind != "f" or (joined % 1 == 0).all()):
        return None
    if _is_one_hot(joined):
        return None
    if any(len(samples) != len(beside) for samples, beside in parts):
        raise UserError("data: give one condition for each sample")
    return as_conditions(joined, "data")


def _is_one_hot(rows: np.ndarray) -> bool:
    if rows.ndim != 2 or rows.dtype.kind not in "biuf":
        return False
    return bool(((rows == 1).sum(1) == 1).all() and np.isin(rows, (0, 1)).all())


def _relabelled(data: ImageData, labels_of: Any) -> ImageData:
    splits: Any = {name: replace(x, labels=labels_of(x)) for name, x in data.splits.items()}
    return replace(data, **splits)


def _vectors(
    pairs: Mapping[str, tuple[Any, Any]], section: Data, context: Context, *, labelled: bool
) -> ImageData:
    """They are split, and put on record, as images are."""
    for key, unset in {"size": None, "channels": None, "fit": "stretch"}.items():
        if getattr(section, key) != unset:
            raise UserError(f"data.{key} has no effect on vectors; leave it out")
    if "train" not in pairs or pairs.keys() - set(SPLITS):
        raise UserError(f"data: give train, and perhaps val and test, not {', '.join(pairs)}")
    parts = {number: pairs[name] for number, name in enumerate(SPLITS) if name in pairs}
    with blame("data: expected numbers of shape (count, size)"):
        points = np.concatenate([np.asarray(x, float) for x, _ in parts.values()])
    if not points.size:
        raise UserError("data: it holds no vectors")
    if len(wrong := np.flatnonzero(~(abs(points) < np.finfo(np.float32).max).all(1))):
        raise UserError(f"data: row {wrong[0]} is not finite in float32; mend it or leave it out")
    names, splits = numbered({split: len(x) for split, (x, _) in parts.items()})
    labels, classes = np.zeros(len(points), np.int32), tuple[str, ...]()
    if all(y is not None and len(y) == len(x) for x, y in parts.values()):
        found = from_label_arrays([y for _, y in parts.values()], names, "data", numeric=False)
        labels, classes = found.labels, found.classes
    elif labelled:
        raise UserError("diffusion.conditional: give data=(vectors, a condition for each)")
    source = Source("", tuple, str, names, labels, classes, splits, published=True)
    samples = Samples.of(_identities(points), None, splits)
    assigned = stored_split(context.folder, len(points))
    if assigned is None:
        keys = {key: getattr(section, key) for key in SplitOptions.__dataclass_fields__}
        options = SplitOptions(**{key: x for key, x in keys.items() if x is not None})
        assigned = assign_splits(source, samples, options, inherited(section, context))
    samples = samples._replace(splits=assigned.astype(np.uint8))
    standard, scale = _standardized(points, points[assigned == 0])
    whole = Split(labels, names, standard, np.arange(len(points)))
    train, val, test = (whole.only(np.flatnonzero(assigned == split)) for split in range(3))
    facts = b"".join(x.tobytes() for x in (points, labels, samples.splits))
    fingerprint = hashlib.sha256(facts).hexdigest()
    return ImageData(
        train, val or None, test or None, classes, scale, fingerprint, samples, True, dict
    )


def _identities(points: np.ndarray) -> np.ndarray:
    """Equal vectors are told apart by their turn, because a likely value is drawn many times."""
    identities, turns = np.zeros(len(points), IDENTITY), Counter[bytes]()
    digests = []
    for row in map(np.ndarray.tobytes, points):
        turns[row] += 1
        digests.append(hashlib.sha256(row + b"%d" % turns[row]).digest()[:16])
    identities["digest"] = digests
    return identities


def _standardized(points: np.ndarray, training: np.ndarray) -> tuple[np.ndarray, Any]:
    """A column that never changes has a `std` of 0, so it never changes in samples either."""
    mean = training.mean(0).astype(np.float32)
    std = np.sqrt(np.square(training - mean).mean(0)).astype(np.float32)
    standard, seen = ((x - mean) / np.where(std > 0, std, 1) for x in (points, training))
    density, _ = np.histogramdd(seen[:, :2], _BINS, [(-REACH, REACH)] * min(len(mean), 2))
    return standard.astype(np.float32), Standardizing(mean, std, density / len(seen))
