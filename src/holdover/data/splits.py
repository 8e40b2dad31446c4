"""Stratified splits that keep identical pictures, and each group, on one side.

Samples that must stay together form a unit. scikit-learn's StratifiedGroupKFold cuts only equal
folds, so units are dealt here, in an order hashed from the seed and their content: a split depends
on no library's random numbers, and on no file's name or place.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from holdover.data.files import some
from holdover.data.source import SIDES, TEST, TRAIN, VAL, Source
from holdover.errors import UserError

log = logging.getLogger(__name__)


def check_options(val_fraction: float, test_fraction: float, folds: int, fold: int | None) -> None:
    for key, fraction in (("val_fraction", val_fraction), ("test_fraction", test_fraction)):
        if not 0 <= fraction < 1:
            raise UserError(f"data.{key} must be at least 0 and under 1, not {fraction}")
    if fold is not None and folds < 2:
        raise UserError(f"data.folds must be 2 or more, not {folds}")
    if fold is not None and not 0 <= fold < folds:
        raise UserError(f"data.fold must be from 0 to {folds - 1} with {folds} folds, not {fold}")


def assign_sides(
    source: Source,
    digests: np.ndarray,
    *,
    val_fraction: float,
    test_fraction: float,
    folds: int,
    fold: int | None,
    seed: int,
) -> np.ndarray:
    """TRAIN, VAL or TEST for each sample. The test set is cut first, so val cannot move it."""
    pictures = np.unique(digests, return_inverse=True)[1]
    units = _units(pictures, source.groups)
    sides = source.sides.copy()
    if fold is not None and sides.any():
        log.warning("data.fold pools all images: the data's own val and test sets are not kept")
        sides[:] = TRAIN
    _check_overlap(source, pictures, sides)
    pool = np.count_nonzero(sides == TRAIN)

    def cut(side: int, key: str, shares: Sequence[float], fold: int | None = None) -> None:
        """Moves one fold, or else the second of two shares, from the training set to `side`."""
        rows = np.flatnonzero(sides == TRAIN)
        rows = rows[_shuffled(digests[rows], f"{seed} {SIDES[side]}")]
        hands = deal(source.labels[rows], units[rows], shares, keep_first=fold is None)
        if len(set(hands)) < len(shares):
            raise UserError(
                f"data.{key}: too few separate images or groups to split "
                f"({len(set(units[rows]))} for {len(set(source.labels[rows]))} classes); "
                f"add more, or {'set it to 0' if fold is None else 'use fewer folds'}"
            )
        sides[rows[hands == (1 if fold is None else fold)]] = side

    if fold is not None:
        cut(TEST, "folds", [1 / folds] * folds, fold)
    elif test_fraction and TEST not in sides:
        cut(TEST, "test_fraction", [1 - test_fraction, test_fraction])
    if val_fraction and VAL not in sides:
        share = val_fraction * pool / np.count_nonzero(sides == TRAIN)
        if share >= 1:
            raise UserError(
                f"data.val_fraction={val_fraction} and the test set leave nothing to train on"
            )
        cut(VAL, "val_fraction", [1 - share, share])
    _warn_of_small_classes(source, sides)
    return sides


def deal(
    labels: np.ndarray, units: np.ndarray, shares: Sequence[float], *, keep_first: bool
) -> np.ndarray:
    """Deals whole units, in their order, to hands that each want a share of every class.

    A unit goes to the hand that lacks most of its classes, and else to the one furthest below its
    share (Sainte-Laguë's rule). With `keep_first`, hand 0 gets every class before any other does.
    """
    members: dict[int, Counter[int]] = {}
    for unit, label in zip(units.tolist(), labels.tolist(), strict=True):
        members.setdefault(unit, Counter())[label] += 1
    totals = np.bincount(labels).tolist()
    held = [[0] * len(totals) for _ in shares]
    sizes = [0] * len(shares)

    def claim(hand: int, counts: Counter[int]) -> tuple[int, float, float]:
        lacking, fullness = 0, 0.0
        for label, count in counts.items():
            lacking += not held[hand][label]
            fullness += count * (held[hand][label] + count / 2) / totals[label]
        return -lacking, fullness / shares[hand], sizes[hand] / shares[hand]

    # A unit that would overfill a hand goes early, while the others can still make up for it.
    room = min(shares) * len(labels)
    hand_of = np.zeros(units.max() + 1, int)
    for unit in sorted(members, key=lambda unit: -max(members[unit].total(), room)):
        counts = members[unit]
        if keep_first and not all(held[0][label] for label in counts):
            hand = 0
        else:
            hand = min((claim(hand, counts), hand) for hand in range(len(shares)))[1]
        hand_of[unit] = hand
        for label, count in counts.items():
            held[hand][label] += count
            sizes[hand] += count
    return hand_of[units]


def _shuffled(digests: np.ndarray, salt: str) -> np.ndarray:
    keys = [hashlib.sha256(salt.encode() + digest).digest() for digest in digests.tolist()]
    return np.argsort(np.array(keys), kind="stable")


def _units(pictures: np.ndarray, groups: Sequence[str] | None) -> np.ndarray:
    """A picture that two groups share ties those groups together."""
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


def _check_overlap(source: Source, pictures: np.ndarray, sides: np.ndarray) -> None:
    def named(pairs: list[tuple[int, int]]) -> str:
        return some((f"{source.names[a]} = {source.names[b]}" for a, b in pairs), 3)

    if source.groups and (pairs := _disagreeing(np.array(source.groups), sides)):
        torn = dict.fromkeys(source.groups[row] for row, _ in pairs)
        raise UserError(
            f"data.group: the data's own train, val and test sets share the groups {some(torn)}; "
            "move each to one side, or set data.fold to split anew"
        )
    if pairs := _disagreeing(pictures, sides):
        log.warning(
            "the data's own train, val and test sets share identical pictures, "
            f"which flatters the scores: {named(pairs)}"
        )
    if pairs := _disagreeing(pictures, source.labels):
        log.warning(f"identical pictures have different labels: {named(pairs)}")


def _warn_of_small_classes(source: Source, sides: np.ndarray) -> None:
    counts = np.zeros((len(source.classes) or 1, len(SIDES)), int)
    np.add.at(counts, (source.labels, sides), 1)
    fates: dict[str, list[str]] = {}
    for name, row in zip(source.classes, counts, strict=False):
        if absent := [SIDES[side] for side in np.flatnonzero(counts.any(axis=0) & (row == 0))]:
            fate = f"none is in {' or '.join(absent)}"
            if not row[TRAIN]:
                fate += ", so the model cannot learn it, and its images count as errors"
            size = "1 image" if row.sum() == 1 else f"{row.sum()} images"
            fates.setdefault(fate, []).append(f"'{name}' ({size})")
    for fate, names in fates.items():
        log.warning(f"too few images or groups to split class {some(names, 10)}: {fate}")
