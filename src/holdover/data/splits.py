"""Stratified splits that keep identical pictures, and each group, in one set.

Samples that must stay together form a unit. scikit-learn's StratifiedGroupKFold cuts only equal
folds, so units are assigned here, in an order hashed from the seed and their content. A split thus
depends on no library's random numbers, and on no file's name or place.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from holdover.data.files import some
from holdover.data.source import SPLITS, TEST, TRAIN, VAL, Source
from holdover.errors import UserError

log = logging.getLogger(__name__)

MAX_FOLDS = 1000
_SAMPLES_PER_BIN, _MOST_BINS = 20, 10
_BACKGROUND = -1  # the stratum of photos without a box or a class


def check_options(val_fraction: float, test_fraction: float, folds: int, fold: int | None) -> None:
    for key, fraction in (("val_fraction", val_fraction), ("test_fraction", test_fraction)):
        if not 0 <= fraction < 1:
            raise UserError(f"data.{key} must be at least 0 and under 1, not {fraction}")
    if fold is not None and not 2 <= folds <= MAX_FOLDS:
        raise UserError(f"data.folds must be from 2 to the limit of {MAX_FOLDS:,}, not {folds:,}")
    if fold is not None and not 0 <= fold < folds:
        raise UserError(f"data.fold must be from 0 to {folds - 1} with {folds} folds, not {fold}")


def assign_splits(
    source: Source,
    digests: np.ndarray,
    *,
    val_fraction: float,
    test_fraction: float,
    folds: int,
    fold: int | None,
    seed: int,
) -> np.ndarray:
    """TRAIN, VAL or TEST for each sample. Test is cut first, so `val_fraction` cannot change it."""
    pictures = np.unique(digests, return_inverse=True)[1]
    units = _units(pictures, source.groups)
    splits = source.splits.copy()
    if fold is not None and splits.any():
        log.warning("data.fold pools all images: the data's own val and test sets are not kept")
        splits[:] = TRAIN
    _check_overlap(source, pictures, splits)
    members = source.objects if source.objects and source.stratify_by_objects else None
    strata = [own or (_BACKGROUND,) for own in members or _classes_of(source.labels)]
    pool = np.count_nonzero(splits == TRAIN)

    def cut(split: int, key: str, fractions: Sequence[float], fold: int | None = None) -> None:
        """Moves one fold, or else the second of two fractions, from the training set to `split`."""
        rows = np.flatnonzero(splits == TRAIN)
        rows = rows[_shuffled(digests[rows], f"{seed} {SPLITS[split]}")]
        own = [strata[row] for row in rows]
        parts = stratify(own, units[rows], fractions, fill_first=fold is None)
        if len(set(parts)) < len(fractions):
            raise UserError(
                f"data.{key}: too few separate images or groups to split "
                f"({len(set(units[rows]))} for {len(set(chain(*own)) - {_BACKGROUND})} classes); "
                f"add more, or {'set it to 0' if fold is None else 'use fewer folds'}"
            )
        splits[rows[parts == (1 if fold is None else fold)]] = split

    if fold is not None:
        cut(TEST, "folds", [1 / folds] * folds, fold)
    elif test_fraction and TEST not in splits:
        cut(TEST, "test_fraction", [1 - test_fraction, test_fraction])
    if val_fraction and VAL not in splits:
        fraction = val_fraction * pool / np.count_nonzero(splits == TRAIN)
        if fraction >= 1:
            raise UserError(
                f"data.val_fraction={val_fraction} and the test set leave nothing to train on"
            )
        cut(VAL, "val_fraction", [1 - fraction, fraction])
    if source.labels.dtype.kind != "f":
        _warn_of_small_classes(source, splits)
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


def _units(pictures: np.ndarray, groups: Sequence[str] | None) -> np.ndarray:
    """Each sample's unit. An image that occurs in two groups joins them into one unit."""
    if groups is None:
        return pictures
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(pictures)
    nodes = count + np.unique(groups, return_inverse=True)[1]
    links = coo_array((np.ones(count), (pictures, nodes)), shape=(2 * count, 2 * count))
    return connected_components(links, directed=False)[1][pictures]


def _disagreeing(keys: np.ndarray, values: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of samples with the same key and different values."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first = firsts[inverse]
    return [(first[row], row) for row in np.flatnonzero(values != values[first]).tolist()]


def _check_overlap(source: Source, pictures: np.ndarray, splits: np.ndarray) -> None:
    def named(pairs: list[tuple[int, int]]) -> str:
        return some((f"{source.names[a]} = {source.names[b]}" for a, b in pairs), 3)

    if source.groups and (pairs := _disagreeing(np.array(source.groups), splits)):
        torn = dict.fromkeys(source.groups[row] for row, _ in pairs)
        raise UserError(
            f"data.group: the data's own train, val and test sets share the groups {some(torn)}; "
            "move each into one set, or set data.fold to split anew"
        )
    if pairs := _disagreeing(pictures, splits):
        log.warning(
            "the data's own train, val and test sets share identical pictures, "
            f"which flatters the scores: {named(pairs)}"
        )
    labels = source.labels if source.objects is None else np.array(list(map(str, source.objects)))
    if labels.ndim == 2:
        labels = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    if pairs := _disagreeing(pictures, labels):
        log.warning(f"identical pictures have different labels: {named(pairs)}")


def _warn_of_small_classes(source: Source, splits: np.ndarray) -> None:
    present = np.bincount(splits, minlength=len(SPLITS)) > 0
    if present.sum() < 2:
        return  # Nothing was split, so no set can be short of a class.
    counts = np.zeros((len(source.classes) or 1, len(SPLITS)), int)
    for own, split in zip(
        source.objects or _classes_of(source.labels), splits.tolist(), strict=True
    ):
        for label in own:
            counts[label, split] += 1
    fates: dict[str, list[str]] = {}
    for name, row in zip(source.classes, counts, strict=False):
        if absent := [SPLITS[split] for split in np.flatnonzero(present & (row == 0))]:
            fate = f"none is in {' or '.join(absent)}"
            if row.any() and not row[TRAIN]:
                fate += ", so the model cannot learn it, and its images count as errors"
            size = "1 image" if row.sum() == 1 else f"{row.sum()} images"
            fates.setdefault(fate, []).append(f"'{name}' ({size})")
    for fate, names in fates.items():
        log.warning(f"too few images or groups to split class {some(names, 10)}: {fate}")
