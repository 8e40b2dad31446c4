"""Stratified splits that keep the copies of a picture, and each group, in one set.

Samples that must stay together form a unit. scikit-learn's StratifiedGroupKFold cuts only equal
folds, so units are assigned here, in an order hashed from the seed and their content. A split thus
depends on no file's name or place.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from holdover.data.copies import copies, identical
from holdover.data.files import some
from holdover.data.seen import NO_GROUP, OTHER_GROUPS, Samples, exposure, units
from holdover.data.source import SPLITS, TEST, TRAIN, UNUSED, VAL, Source
from holdover.errors import UserError

log = logging.getLogger(__name__)

MAX_FOLDS = 1000
_SAMPLES_PER_BIN, _MOST_BINS = 20, 10
_BACKGROUND = -1  # the stratum of photos without a box or a class


@dataclass(frozen=True)
class SplitOptions:
    """The keys of `data` that decide a split. In version 1, only equal pixels make a copy."""

    val_fraction: float = 0.1
    test_fraction: float = 0.1
    folds: int = 5
    fold: int | None = None
    split_seed: int = 0
    split_version: int = 2

    def __post_init__(self) -> None:
        for key in "val_fraction", "test_fraction":
            fraction = getattr(self, key)
            if not 0 <= fraction < 1:
                raise UserError(f"data.{key} must be at least 0 and under 1, not {fraction}")
        fold, folds = self.fold, self.folds
        if fold is not None and not 2 <= folds <= MAX_FOLDS:
            raise UserError(
                f"data.folds must be from 2 to the limit of {MAX_FOLDS:,}, not {folds:,}"
            )
        if fold is not None and not 0 <= fold < folds:
            raise UserError(
                f"data.fold must be from 0 to {folds - 1} with {folds} folds, not {fold}"
            )


def assign_splits(
    source: Source, samples: Samples, options: SplitOptions, seen: Samples
) -> np.ndarray:
    """Each sample's set. None is held out that the model has `seen` before this run."""
    is_exact = source.published or options.split_version == 1
    twins = identical(samples.identities)
    pictures = twins if is_exact else copies(samples.identities)
    kept = source.splits if options.fold is None else np.full(len(source), TRAIN)
    groups = samples.groups
    if options.split_version == 1 and source.groups:  # It told patient7 from Patient07.
        groups = np.unique(source.groups, return_inverse=True)[1] + 1
    _check_groups(source, groups, kept)
    if not is_exact:
        kept = _without_copies(source, pictures, _without_conflicts(source, twins, kept))
    if TRAIN not in kept:
        raise UserError(
            "data: all its images are in its val or test set, are copies of those, or have two "
            "labels, so none is left to train on; add training images, or set data.fold to split "
            "anew"
        )
    members = source.objects if source.objects and source.stratify_by_objects else None
    cutter = _Cutter(
        options,
        strata=[own or (_BACKGROUND,) for own in members or _classes_of(source.labels)],
        units=units(pictures, groups),
        digests=samples.identities["digest"],
        pool=int(np.sum(kept == TRAIN)),
        has_groups=bool(source.groups),
    )
    kept = cutter.with_fold(kept)
    splits = cutter.with_fractions(kept)
    furthest = exposure(samples, seen, published=source.published)
    known = np.count_nonzero(_is_past(splits, furthest))
    if known:
        advice = f"; {OTHER_GROUPS}" * bool(source.groups)
        left = np.where(_is_past(kept, furthest), UNUSED, kept)
        _refuse_lost_sets(kept, left, advice)
        planned, splits = splits, cutter.with_fractions(left, furthest)
        _refuse_lost_sets(planned, splits, advice)
        log.warning(
            f"a model that this run learns from has seen {known:,} of the images that would be "
            "held out, their copies or their groups, so the val and test sets hold only others"
            + advice
        )
    if source.labels.dtype.kind != "f":
        _warn_of_small_classes(source, splits)
    return splits


@dataclass(frozen=True)
class _Cutter:
    """Cuts held-out sets from the training set. Test comes first, so val cannot change it."""

    options: SplitOptions
    strata: Sequence[Sequence[int]]
    units: np.ndarray
    digests: np.ndarray
    pool: int  # how many samples the fractions refer to
    has_groups: bool

    def with_fold(self, splits: np.ndarray) -> np.ndarray:
        splits, folds = splits.copy(), self.options.folds
        if self.options.fold is not None:
            rows, parts = self._parts(splits == TRAIN, TEST, "folds", [1 / folds] * folds)
            splits[rows[parts == self.options.fold]] = TEST
        return splits

    def with_fractions(self, splits: np.ndarray, furthest: np.ndarray | int = TEST) -> np.ndarray:
        """Cuts the sets that are missing. No sample gets further from training than `furthest`."""
        splits = splits.copy()
        for split, key in (TEST, "test_fraction"), (VAL, "val_fraction"):
            fraction, training = getattr(self.options, key), np.count_nonzero(splits == TRAIN)
            if not fraction or split in splits:
                continue
            share = fraction if split == TEST else fraction * self.pool / training
            if share >= 1:
                raise UserError(f"data.{key}={fraction} and the test set leave nothing to train on")
            free = (splits == TRAIN) & (furthest >= split)
            share *= training / max(int(free.sum()), 1)
            if share < 1 and free.any():
                # Training gets the first of each class, unless it has samples that are not free.
                is_all = np.count_nonzero(free) == training
                rows, parts = self._parts(free, split, key, [1 - share, share], fill_first=is_all)
                splits[rows[parts == 1]] = split
            else:
                splits[free] = split
        return splits

    def _parts(
        self,
        free: np.ndarray,
        split: int,
        key: str,
        fractions: Sequence[float],
        *,
        fill_first: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are `free`, and each one's part."""
        rows = np.flatnonzero(free)
        rows = rows[_shuffled(self.digests[rows], f"{self.options.split_seed} {SPLITS[split]}")]
        strata = [self.strata[row] for row in rows]
        parts = stratify(strata, self.units[rows], fractions, fill_first=fill_first)
        if len(set(parts)) < len(fractions):
            classes = len(set(chain(*strata)) - {_BACKGROUND})
            fewer = "use fewer folds" if key == "folds" else "set it to 0"
            raise UserError(
                f"data.{key}: too few separate images or groups to split "
                f"({len(set(self.units[rows]))} for {classes} classes); "
                f"add more, {'set data.group=false, ' * self.has_groups}or {fewer}"
            )
        return rows, parts


def _is_past(splits: np.ndarray, furthest: np.ndarray) -> np.ndarray:
    return (splits > furthest) & (splits != UNUSED)


def _refuse_lost_sets(planned: np.ndarray, left: np.ndarray, advice: str) -> None:
    for split in TEST, VAL:
        if split in planned and split not in left:
            name = SPLITS[split]
            raise UserError(
                "a model that this run learns from has seen every image that could be in the "
                f"{name} set, a copy of it, or its group; split the data as its run did, add new "
                f"images, or do without that set (data.{name}_fraction=0){advice}"
            )


def _without_copies(source: Source, pictures: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """A picture in several of the data's own sets stays in the one furthest from training."""
    splits = splits.copy()
    for held_out in TEST, VAL:
        rows = np.flatnonzero(splits == held_out)
        original = dict(zip(pictures[rows].tolist(), rows.tolist(), strict=True))
        is_copy = np.isin(pictures, pictures[rows])
        for split in range(held_out):
            leaving = np.flatnonzero(is_copy & (splits == split)).tolist()
            splits[leaving] = UNUSED
            if leaving:
                log.warning(
                    f"left {len(leaving):,} of the {SPLITS[split]} set's images out, as copies of "
                    f"{SPLITS[held_out]} images: "
                    + _named(source, [(row, original[pictures[row]]) for row in leaving])
                )
    return splits


def stratify(
    strata: Sequence[Sequence[int]],
    units: np.ndarray,
    fractions: Sequence[float],
    *,
    fill_first: bool,
) -> np.ndarray:
    """Assigns whole units, in their order, to parts that each want a fraction of every stratum.

    A unit goes to the part that lacks most of its strata, and else to the one furthest below its
    fraction (Sainte-Laguë's rule).

    Args:
        strata: For each sample, the strata that it belongs to, such as its class.
        units: Each sample's unit.
        fractions: The size of each part.
        fill_first: Whether part 0 gets every stratum before any other part does.

    Returns:
        Each sample's part.
    """
    members: dict[int, Counter[int]] = {}
    for unit, own in zip(units.tolist(), strata, strict=True):
        members.setdefault(unit, Counter()).update(own)
    totals, unit_sizes = Counter(chain(*strata)), np.bincount(units).tolist()
    held = [Counter[int]() for _ in fractions]
    sizes = [0] * len(fractions)

    def priority(part: int, counts: Counter[int]) -> tuple[int, float, float, int]:
        lacking, fullness = 0, 0.0
        for stratum, count in counts.items():
            lacking += not held[part][stratum]
            fullness += count * (held[part][stratum] + count / 2) / totals[stratum]
        return -lacking, fullness / fractions[part], sizes[part] / fractions[part], part

    # Units larger than the smallest part are placed first, so that small ones can even it out.
    room = min(fractions) * len(strata)
    part_of = np.zeros(units.max() + 1, int)
    for unit in sorted(members, key=lambda unit: -max(unit_sizes[unit], room)):
        counts = members[unit]
        if fill_first and not all(held[0][stratum] for stratum in counts):
            part = 0
        else:
            part = min(priority(part, counts) for part in range(len(fractions)))[-1]
        part_of[unit] = part
        held[part].update(counts)
        sizes[part] += unit_sizes[unit]
    return part_of[units]


def _classes_of(labels: np.ndarray) -> Sequence[Sequence[int]]:
    """Each sample's classes. For regression they are quantiles of the first target."""
    if labels.dtype.kind == "f":
        bins = np.clip(len(labels) // _SAMPLES_PER_BIN, 1, _MOST_BINS)
        edges = np.quantile(labels[:, 0], np.arange(1, bins) / bins)
        return edges.searchsorted(labels[:, :1]).tolist()
    if labels.ndim == 2:
        return [np.flatnonzero(row).tolist() for row in labels]
    return labels[:, None].tolist()


def _shuffled(digests: np.ndarray, salt: str) -> np.ndarray:
    keys = [hashlib.sha256(salt.encode() + digest).digest() for digest in digests.tolist()]
    return np.argsort(np.array(keys), kind="stable")


def _disagreeing(keys: np.ndarray, values: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of samples with the same key and different values."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first = firsts[inverse]
    return [(first[row], row) for row in np.flatnonzero(values != values[first]).tolist()]


def _named(source: Source, pairs: Sequence[tuple[int, int]]) -> str:
    return some((f"{source.names[a]} = {source.names[b]}" for a, b in pairs), 3)


def _check_groups(source: Source, groups: np.ndarray, splits: np.ndarray) -> None:
    rows = np.flatnonzero((splits != UNUSED) & (groups != NO_GROUP))
    pairs = _disagreeing(groups[rows], splits[rows])
    if source.groups and pairs:
        torn = dict.fromkeys(source.groups[rows[row]] for row, _ in pairs)
        raise UserError(
            f"data.group: the data's own train, val and test sets share the groups {some(torn)}; "
            "move each into one set, set data.fold to split anew, or say data.group=false"
        )


def _without_conflicts(source: Source, twins: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """A picture that is given two different classes has no known one, to learn or to score."""
    if source.labels.dtype.kind == "f":
        return splits  # Two measurements of one picture may well differ.
    classes = np.array([str(sorted(own)) for own in source.objects or _classes_of(source.labels)])
    pairs = _disagreeing(twins, classes)
    is_unclear = np.isin(twins, [twins[row] for row, _ in pairs])
    if pairs:
        log.warning(
            f"left {is_unclear.sum():,} images out, as identical pictures with different labels: "
            + _named(source, pairs)
        )
    return np.where(is_unclear, UNUSED, splits)


def _warn_of_small_classes(source: Source, splits: np.ndarray) -> None:
    present = np.isin(range(len(SPLITS)), splits)
    if present.sum() < 2:
        return  # Nothing was split, so no set can be short of a class.
    counts = np.zeros((len(source.classes) or 1, UNUSED + 1), int)
    for own, split in zip(
        source.objects or _classes_of(source.labels), splits.tolist(), strict=True
    ):
        for label in own:
            counts[label, split] += 1
    fates: dict[str, list[str]] = {}
    for name, row in zip(source.classes, counts[:, :UNUSED], strict=False):
        if absent := [SPLITS[split] for split in np.flatnonzero(present & (row == 0))]:
            fate = f"none is in {' or '.join(absent)}"
            if row.any() and not row[TRAIN]:
                fate += ", so the model cannot learn it, and its images count as errors"
            size = "1 image" if row.sum() == 1 else f"{row.sum()} images"
            fates.setdefault(fate, []).append(f"'{name}' ({size})")
    for fate, names in fates.items():
        log.warning(f"too few images or groups to split class {some(names, 10)}: {fate}")
