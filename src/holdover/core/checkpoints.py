"""Checkpoints: one folder each, named by the iterations done, which appears whole or not at all."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import jax
from flax import serialization

from holdover.core.items import read_item, write_item
from holdover.core.task import State
from holdover.errors import RunError, UserError, blame
from holdover.runs.checksums import is_intact, seal
from holdover.runs.files import sync

Which = Literal["last", "best"]

_POSITION = "position.json"
_STORED_ITERATIONS = "stretches"  # Format 1 stores the count of iterations under this key.
_log = logging.getLogger(__name__)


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
    best: list[Any] | None = None  # the state of early stopping


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    def position(self) -> Position:
        stored = json.loads((self.path / _POSITION).read_text())
        return Position(iterations=stored.pop(_STORED_ITERATIONS), **stored)

    def holds(self, *items: str) -> bool:
        return all(is_intact(self.path, part) for part in (_POSITION, *items))

    def read(self, item: str) -> dict[str, Any]:
        """One item as nested dicts of NumPy arrays, whatever devices it was saved from."""
        if not self.holds(item):
            raise UserError(f"{self.path} has no intact {item}; load the run again")
        return read_item(self.path / item)

    def restore(self, like: State) -> State:
        """The whole state. `like` gives its structure, and needs to hold no data."""
        with blame(f"{self.path} does not fit the run's config.yaml"):
            return State(
                **{name: self._restore(name, item) for name, item in items_of(like).items()}
            )

    def _restore(self, name: str, like: Any) -> Any:
        """Lets go of each array as it reaches the device: a replay may not fit in memory twice."""
        structure: Any = jax.tree.structure(like)
        saved = structure.flatten_up_to(serialization.from_state_dict(like, self.read(name)))
        return structure.unflatten(
            [_to_device(saved.pop(0), leaf) for leaf in jax.tree.leaves(like)]
        )


@dataclass(frozen=True)
class Checkpoints:
    path: Path

    def newest_first(self) -> list[Checkpoint]:
        folders = [path for path in self.path.glob("*") if path.name.isdigit()]
        return [Checkpoint(path) for path in sorted(folders, key=lambda path: -int(path.name))]

    def find(self, which: Which, items: Sequence[str]) -> Checkpoint | None:
        """The last or best checkpoint whose `items` are intact; None if none was ever saved."""
        candidates = self.newest_first()
        if not candidates:
            return None
        if which == "best":
            # One whose score is unreadable may have been the best, so it gets its warning.
            candidates = [c for c in candidates if not c.holds()] + self._best_first()
            if not candidates:
                raise UserError(f"no checkpoint in {self.path} was evaluated; use the last one")
        for candidate in candidates:
            if candidate.holds(*items):
                return candidate
            _log.warning("checkpoint %s is damaged; falling back to the one before", candidate.path)
        raise UserError(
            f"every checkpoint in {self.path} is damaged; restore them from a copy, "
            "or move that folder away and resume to train from the start"
        )

    def is_best(self, score: list[float]) -> bool:
        return all(score >= (c.position().score or []) for c in self._best_first())

    def save(self, state: State, position: Position) -> None:
        """Adds a checkpoint, then drops all but the last two and the best."""
        draft = self.path / ".draft"
        try:
            with blame(f"cannot save a checkpoint in {self.path}", RunError):
                _write(draft, state, position)
                draft.rename(self.path / str(position.iterations))
                sync(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        keep = self.newest_first()[:2] + self._best_first()[:1]
        self._remove([c for c in self.newest_first() if c not in keep])

    def rewind(self, iterations: int) -> None:
        """Drops the damaged checkpoints past `iterations`: a resumed run will write them again."""
        self._remove([c for c in self.newest_first() if int(c.path.name) > iterations])

    def _best_first(self) -> list[Checkpoint]:
        scores = {c: c.position().score for c in self.newest_first() if c.holds()}
        ranked = {checkpoint: score for checkpoint, score in scores.items() if score}
        return sorted(ranked, key=ranked.__getitem__, reverse=True)

    def _remove(self, checkpoints: list[Checkpoint]) -> None:
        trash = self.path / ".trash"  # renamed first, so that no half-deleted one stays listed
        for checkpoint in checkpoints:
            shutil.rmtree(trash, ignore_errors=True)
            shutil.rmtree(checkpoint.path.rename(trash))


def items_of(state: State) -> dict[str, Any]:
    return {name: item for name, item in vars(state).items() if item is not None}


def _write(folder: Path, state: State, position: Position) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, item in items_of(state).items():
        write_item(folder / name, jax.device_get(serialization.to_state_dict(item)))
    stored = asdict(position)
    stored[_STORED_ITERATIONS] = stored.pop("iterations")
    (folder / _POSITION).write_text(json.dumps(stored))
    seal(folder)


def _to_device(saved: Any, like: Any) -> jax.Array:
    if saved.shape != like.shape:
        raise ValueError(f"an array has shape {saved.shape} where {like.shape} is expected")
    return jax.device_put(saved, may_alias=False).block_until_ready()
