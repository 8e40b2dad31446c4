"""What a model has seen: the samples that trained it, and those that chose it."""

import base64
import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from holdover.data.copies import IDENTITY, connected, copies, identical
from holdover.data.groups import bare_name
from holdover.data.source import TEST

NO_GROUP = 0
OTHER_GROUPS = "add data.unseen=true if these groups only share their names with the model's"
_HASHES = np.dtype([("digest", IDENTITY["digest"]), ("group", "<u8"), ("split", "u1")])


class Samples(NamedTuple):
    """Samples by their pictures and groups, each with its set. It holds no name and no label."""

    identities: np.ndarray  # of `copies.IDENTITY`
    groups: np.ndarray  # a hash of each group's name
    splits: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, IDENTITY), np.empty(0, np.uint64), np.empty(0, np.uint8))

    @classmethod
    def of(cls, identities: np.ndarray, groups: Sequence[str] | None, splits: np.ndarray) -> Self:
        hashes = {name: _hash(name) for name in set(groups or ()) if name}
        column = [hashes.get(name, NO_GROUP) for name in groups or [""] * len(splits)]
        return cls(identities, np.array(column, np.uint64), splits.astype(np.uint8))

    @classmethod
    def from_hashes(cls, text: str) -> Self:
        """Reads what `hashes` wrote. Without sketches, only identical pictures can match these."""
        rows = np.frombuffer(base64.b64decode(text, validate=True), _HASHES)
        identities = np.zeros(len(rows), IDENTITY)
        identities["digest"] = rows["digest"]
        return cls(identities, rows["group"], rows["split"].clip(max=TEST))

    def hashes(self) -> str:
        """The samples as text from which nothing of a picture can be made out."""
        rows = np.rec.fromarrays([self.identities["digest"], self.groups, self.splits], _HASHES)
        return base64.b64encode(rows.tobytes()).decode()

    def without_groups(self) -> "Samples":
        return self._replace(groups=np.full_like(self.groups, NO_GROUP))

    def where(self, rows: np.ndarray) -> "Samples":
        return Samples(*(column[rows] for column in self))

    def followed_by(self, other: "Samples") -> "Samples":
        return Samples(*map(np.concatenate, zip(self, other, strict=True)))

    def seen(self) -> "Samples":
        """Those that trained or chose the model, each once, in the set that is nearest training."""
        order = np.lexsort((self.splits, self.groups, identical(self.identities)))
        used = self.where(order[self.splits[order] < TEST])
        digests, is_new = used.identities["digest"], np.ones(len(used.splits), bool)
        is_new[1:] = (digests[1:] != digests[:-1]) | (used.groups[1:] != used.groups[:-1])
        return used.where(is_new)


def exposure(samples: Samples, seen: Samples, *, published: bool) -> np.ndarray:
    """For each sample TRAIN if it trained the model, VAL if it chose it, and else TEST.

    A sample shares the exposure of its copies, and of the others in its group. Only in a
    `published` set does no picture count as a copy of another one of that set.
    """
    count = len(samples.splits)
    if not len(seen.splits):
        return np.full(count, TEST)
    both = samples.followed_by(seen)
    levels = np.concatenate([np.full(count, TEST), seen.splits])
    pictures = identical(both.identities)
    exact = _lowest(levels, pictures)
    if published:
        levels[np.isin(pictures, pictures[:count])] = TEST
    if (levels < TEST).any():
        levels = _lowest(levels, units(copies(both.identities), both.groups))
    return np.minimum(levels, exact)[:count]


def units(pictures: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Numbers the samples that must stay together. A picture in two groups joins them."""
    grouped = np.flatnonzero(groups != NO_GROUP)
    if not len(grouped):
        return pictures
    nodes = len(pictures) + np.unique(groups[grouped], return_inverse=True)[1]
    return connected(2 * len(pictures), pictures[grouped], nodes)[pictures]


def _lowest(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each sample, the lowest value of all that have its key."""
    lowest = np.full(keys.max() + 1, values.max())
    np.minimum.at(lowest, keys, values)
    return lowest[keys]


def _hash(group: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii(bare_name(group)).encode()).digest()[:8])
