"""Checkpoints: one folder each, named by the iterations done, which appears whole or not at all."""

import json
import logging
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import jax
from flax import serialization

from holdover.core.items import (
    open_item,
    read_item,
    to_device,
    verify_item,
    write_item,
    write_item_share,
)
from holdover.core.task import State
from holdover.errors import RunError, UserError, blame, suggest
from holdover.runs.files import MANIFEST, is_intact, remove_folder, seal, sync
from holdover.runs.folder import owner_mark
from holdover.runs.parsing import read_mapping

Which = Literal["last", "best"]

_POSITION = "position.json"
_STORED_ITERATIONS = "stretches"  # Format 1 stores the count of iterations under this key.
_INTERIM = "interim"  # An empty file in a checkpoint that was saved only because of a signal.
_log = logging.getLogger(__name__)


class Writers(Protocol):
    """The processes of a run, each of which calls `write_share`."""

    count: int

    def write_shares(self, folder: Path, state: State) -> None: ...


@dataclass(frozen=True)
class Position:
    """Where the loop stood. A checkpoint from mid-epoch holds that epoch's unfinished row."""

    iterations: int = 0
    epochs: int = 0
    score: list[float] | None = None  # higher is better; None where there was no evaluation
    totals: dict[str, list[float]] = field(default_factory=dict)  # [sum, count] by name
    times: dict[str, float] = field(default_factory=dict)
    confirmed: float | None = None  # the main metric, where fresh cases confirmed the goal
    stopped: str | None = None  # why the run ended early, if it did
    stopped_of: int | None = None  # the epochs that were planned when it did

    @property
    def is_mid_epoch(self) -> bool:
        return bool(self.totals or self.times.get("epoch_time"))


@dataclass(frozen=True)
class Checkpoint:
    """One saved state, with the position of the loop.

    Attributes:
        path: Its folder.
        fetched: The parts that are in memory already, and so outlive the folder.
    """

    path: Path
    fetched: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def position(self) -> Position:
        if _POSITION in self.fetched:
            return self.fetched[_POSITION]
        stored = read_mapping(self.path / _POSITION)
        with blame(f"{self.path / _POSITION} is damaged"):
            return Position(iterations=stored.pop(_STORED_ITERATIONS), **stored)

    def holds(self, *items: str) -> bool:
        """Whether the position and each of `items` match their checksums."""
        return all(is_intact(self.path, part) for part in (_POSITION, *items))

    def read(self, item: str) -> dict[str, Any]:
        """One item as nested dicts of NumPy arrays, whatever devices it was saved from."""
        return self.fetched[item] if item in self.fetched else _read(self._intact(item))

    @contextmanager
    def open(self, item: str) -> Iterator[dict[str, Any]]:
        """One item with its arrays unread, so that `array[part].read().result()` reads a part."""
        path = self._intact(item)
        with blame(f"cannot read {path}"), open_item(path) as stored:
            yield stored

    def restore(self, like: State) -> State:
        """The whole state. `like` gives its structure, and needs to hold no data."""
        with blame(f"{self.path} does not fit the run's config.yaml"):
            return State(
                **{name: self._restore(name, item) for name, item in items_of(like).items()}
            )

    def _restore(self, name: str, like: Any) -> Any:
        with open_item(self._intact(name)) as stored:
            return jax.tree.map(_restored, like, serialization.from_state_dict(like, stored))

    def _intact(self, item: str) -> Path:
        if not self.holds(item):
            raise UserError(f"{self.path} has no intact {item}; load the run again")
        return self.path / item


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints.

    Attributes:
        path: Their folder, directly inside the run's. It may be a link to another disk.
        keep: How many of the last ones are kept beside the best, or "all".
    """

    path: Path
    keep: int | Literal["all"] = 2

    def newest_first(self) -> list[Checkpoint]:
        folders = list(filter(_is_checkpoint, self.path.glob("*")))
        if self.path.is_symlink():  # The folder behind a link may hold other runs' checkpoints too.
            folders = [path for path in folders if any(path.glob(f"*{self._mark}"))] or folders
        return [Checkpoint(path) for path in sorted(folders, key=lambda path: -int(path.name))]

    def fetch(
        self, which: Which | int, items: Sequence[str], also: Sequence[str] = ()
    ) -> Checkpoint | None:
        """As `find`, with `items` read into memory, and those of `also` that are intact.

        A run that is training may remove a checkpoint at any moment, but only after it has added
        a newer one. So whatever went wrong while the checkpoints changed is tried again.
        """
        while True:
            before = self._names()
            try:
                found = self.find(which, items)
                if self._names() != before:
                    continue
                if found is None:
                    return None
                wanted = [*items, *filter(found.holds, also)]
                fetched = {item: _read(found.path / item) for item in wanted}
                # The position is read last, which shows that the folder was there throughout.
                return Checkpoint(found.path, fetched | {_POSITION: found.position()})
            except (UserError, OSError):
                if self._names() == before:
                    raise

    def find(self, which: Which | int, items: Sequence[str]) -> Checkpoint | None:
        """The checkpoint `which`, with `items` intact, or None if none was ever saved.

        A number means the one at the end of that epoch. A damaged last or best one gives way
        to the next in line, with a warning.
        """
        if which not in ("last", "best") and type(which) is not int:
            advice = suggest(which, ("last", "best", "the number of an epoch"))
            raise UserError(f"checkpoint: not {which!r}; {advice}")
        if not (candidates := self.newest_first()):
            return None
        if isinstance(which, int):
            return self._after_epoch(which, items)
        if which == "best":
            # One whose score is unreadable may have been the best, so it gets its warning.
            candidates = [c for c in candidates if not c.holds()] + _best_first(self._positions())
            if not candidates:
                raise UserError(f"no checkpoint in {self.path} was evaluated; use the last one")
        for candidate in candidates:
            if candidate.holds(*items):
                return candidate
            if candidate.path.exists():
                _log.warning(
                    "checkpoint %s is damaged; falling back to the one before", candidate.path
                )
        raise UserError(
            f"every checkpoint in {self.path} is damaged; "
            "restore them from a copy, or train a new run in another folder"
        )

    def is_best(self, score: list[float]) -> bool:
        return all(_rank(score) >= _rank(p.score or []) for p in self._positions().values())

    def best_epoch(self) -> int | None:
        """The epoch of the checkpoint that "best" opens, or None if none was evaluated."""
        positions = self._positions()
        return next((positions[best].epochs for best in _best_first(positions)), None)

    def save(
        self, state: State, position: Position, *, due: bool = True, writers: Writers | None = None
    ) -> None:
        """Adds a checkpoint. Only once it has read back are older ones removed.

        Args:
            state: What to save.
            position: Where the loop stands.
            due: False for a save that an unbroken run would not make. It displaces no other
                checkpoint, and the next save removes it.
            writers: The processes that write it, if there are several.
        """
        draft = self._scratch(".draft")
        for leftover in self.path.glob(f"{draft.name}.*"):
            remove_folder(leftover)
        if writers:  # NFS lets another machine take a name for the folder that last had it.
            draft = draft.with_name(f"{draft.name}.{secrets.token_hex(8)}")
        with blame(f"cannot save a checkpoint in {self.path}", RunError):
            try:
                _write(draft, state, position, [self._mark] + [_INTERIM] * (not due), writers)
                draft.rename(self.path / str(position.iterations))
                sync(self.path)
            except UserError as error:  # It comes from reading back, and is not the user's fault.
                raise ValueError("what was written does not read back") from error
            finally:
                remove_folder(draft)
        self._prune()

    def rewind(self, iterations: int) -> None:
        """Drops the damaged checkpoints past `iterations`: a resumed run will write them again."""
        self._remove([c for c in self.newest_first() if int(c.path.name) > iterations])
        self._adopt([c for c in self.newest_first() if int(c.path.name) <= iterations])
        self._prune()  # A kill may have come between the last save and its pruning.

    def _names(self) -> set[str]:
        return {path.name for path in self.path.glob("[0-9]*")}

    def _after_epoch(self, epoch: int, items: Sequence[str]) -> Checkpoint:
        kept = {p.epochs: c for c, p in self._positions().items() if not p.is_mid_epoch}
        if epoch in kept and kept[epoch].holds(*items):
            return kept[epoch]
        fault = "is damaged" if kept.pop(epoch, None) else "is not kept"
        raise UserError(
            f"checkpoint: epoch {epoch} {fault}; the run has {_spans(sorted(kept)) or 'no other'} "
            "(a run with checkpoint.keep=all keeps each one that it saves)"
        )

    def _positions(self) -> dict[Checkpoint, Position]:
        """The position of each checkpoint in which it is intact, newest first."""
        return {c: c.position() for c in self.newest_first() if c.holds()}

    def _adopt(self, checkpoints: list[Checkpoint]) -> None:
        """Marks those that were saved before the run was moved or copied.

        Behind a link they may still serve the original, so their mark does not permit removal.
        """
        mark = f"shared-{self._mark}" if self.path.is_symlink() else self._mark
        for checkpoint in checkpoints:
            if not (checkpoint.path.is_symlink() or any(checkpoint.path.glob(f"*{self._mark}"))):
                (checkpoint.path / mark).touch()

    def _prune(self) -> None:
        present = self.newest_first()
        regular = [c for c in present if not (c.path / _INTERIM).exists()]
        if self.keep != "all":
            regular = regular[: self.keep] + _best_first(self._positions())[:1]
        kept = {*present[:1], *regular}
        self._remove([c for c in present if c not in kept])

    def _remove(self, checkpoints: list[Checkpoint]) -> None:
        """Behind a link, it spares those that were saved from another folder."""
        trash = self._scratch(".trash")
        remove_folder(trash)
        for checkpoint in checkpoints:
            if not self.path.is_symlink() or (checkpoint.path / self._mark).exists():
                # It is renamed first, so that no half-deleted checkpoint stays listed.
                remove_folder(checkpoint.path.rename(trash))

    def _scratch(self, name: str) -> Path:
        """A temporary folder. Behind a link it has the run's mark, as others may use its name."""
        return self.path / (f"{name}-{self._mark}" if self.path.is_symlink() else name)

    @cached_property
    def _mark(self) -> str:
        return owner_mark(self.path.parent)


def items_of(state: State) -> dict[str, Any]:
    return {name: item for name, item in vars(state).items() if item is not None}


def write_share(folder: Path, state: State, index: int, count: int) -> None:
    for name, item in items_of(state).items():
        write_item_share(folder / name, serialization.to_state_dict(item), index, count)


def _read(item: Path) -> dict[str, Any]:
    with blame(f"cannot read {item}"):
        return read_item(item)


def _is_checkpoint(path: Path) -> bool:
    """A folder that merely has a number for its name is someone else's, and is left alone."""
    signs = (MANIFEST, _POSITION, "model/_METADATA")
    return bool(re.fullmatch("[0-9]+", path.name)) and any((path / s).exists() for s in signs)


def _best_first(positions: dict[Checkpoint, Position]) -> list[Checkpoint]:
    scores = {checkpoint: _rank(p.score) for checkpoint, p in positions.items() if p.score}
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _rank(score: list[float]) -> tuple[int, list[float]]:
    """A score grows when a metric first appears, and then outranks the scores that lack it."""
    return len(score), score


def _spans(epochs: list[int]) -> str:
    """Such as "epochs 3, 7 to 20", so that a long list still fits one line."""
    present = set(epochs)
    starts = [epoch for epoch in epochs if epoch - 1 not in present]
    ends = [epoch for epoch in epochs if epoch + 1 not in present]
    spans = [
        f"{start} to {end}" if end > start + 1 else ", ".join(map(str, range(start, end + 1)))
        for start, end in zip(starts, ends, strict=True)
    ]
    return f"epoch{'s' * (len(epochs) > 1)} {', '.join(spans)}" if spans else ""


def _write(
    folder: Path, state: State, position: Position, marks: list[str], writers: Writers | None
) -> None:
    remove_folder(folder)
    folder.mkdir(parents=True)
    stored = asdict(position)
    stored[_STORED_ITERATIONS] = stored.pop("iterations")
    (folder / _POSITION).write_text(json.dumps(stored))
    for mark in marks:
        (folder / mark).touch()
    if writers:
        writers.write_shares(folder, state)
    # Each item is read back while the next is written. The model, which is smallest, comes last.
    with ThreadPoolExecutor(2) as pool:
        checks = []
        for name, item in reversed(items_of(state).items()):
            arrays = jax.device_get(serialization.to_state_dict(item))
            write_item(folder / name, arrays, writers.count if writers else 1)
            checks.append(pool.submit(verify_item, folder / name, arrays))
        seal(folder)
        for check in checks:
            check.result()


def _restored(like: Any, stored: Any) -> jax.Array:
    if stored.shape != like.shape:
        raise ValueError(f"an array has shape {stored.shape} where {like.shape} is expected")
    return to_device(stored)
