"""The run folder: plain files that can be moved, copied and read without Holdover."""

import hashlib
import json
import logging
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self

import filelock
import numpy as np
import yaml

from holdover.errors import UserError
from holdover.runs.files import (
    DRAFT,
    append_line,
    leads_outside,
    refuse_links,
    refuse_outside,
    replacing,
    write_atomically,
)
from holdover.runs.migrate import migrated_config, with_trained_optimizer
from holdover.runs.parsing import (
    Row,
    damaged,
    parse_row,
    parse_yaml,
    read_lines,
    read_mapping,
    read_rows,
)

FORMAT = 1
PLAN = "sweep.json"  # This file makes a folder of runs a sweep.
LARGEST_PLAN = 2 * 10**8  # in bytes; a job takes about 3,000

_LOCK, _CONFIG, _METADATA, _INFO = ".lock", "config.yaml", "spec.json", "run.json"
_CHECKPOINTS, _LOG, _SEEN = "checkpoints", "metrics.jsonl", "seen.npz"
_INFO_TYPES = {
    **dict.fromkeys(("format", "threads", "jobs"), int),
    **dict.fromkeys(("main_metrics", "import_paths", "imported", "resumed_on"), list),
    **dict.fromkeys(("versions", "code"), dict),
}
_log = logging.getLogger(__name__)


def owner_mark(run: Path) -> str:
    """The name of an empty file in each checkpoint, which tells the folder that saved it."""
    return f"run-{hashlib.sha256(os.fsencode(os.path.realpath(run))).hexdigest()[:16]}"


class _Entries(dict[str, Any]):
    """A file's mapping, which blames the file for a key that is missing."""

    def __init__(self, entries: Mapping[str, Any], path: Path) -> None:
        super().__init__(entries)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise damaged(self._path, f"it has no {key}")


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. Without `trust`, no link that leads out of the folder is followed."""

    path: Path
    trust: bool = field(default=False, compare=False)

    @classmethod
    def open(cls, path: str | PathLike[str], *, trust: bool = False) -> Self:
        """An existing run, in a format that this release can read."""
        folder = cls(Path(path).expanduser().resolve(), trust)
        if not folder.is_run():
            raise UserError(f"{path} is not a run: {folder._why_not_a_run()}")
        found = folder.info()["format"]
        if found != FORMAT:
            raise UserError(
                f"{path} is in run format {found}, and this release reads format {FORMAT}; "
                "upgrade Holdover"
            )
        return folder

    def is_run(self) -> bool:
        return os.path.lexists(self.path / _INFO)

    @property
    def checkpoints(self) -> Path:
        """Their folder. A link to another disk needs no trust once it holds this run's saves."""
        path = self.path / _CHECKPOINTS
        if not self.trust:
            # A link to a folder above the run could find a mark that the run itself has brought.
            is_own = leads_outside(self.path, path) and any(path.glob(f"*/{owner_mark(self.path)}"))
            if not is_own:
                refuse_outside(path, self.path)
            for checkpoint in path.glob("[0-9]*"):
                refuse_outside(checkpoint, path)
                refuse_links(checkpoint, checkpoint)
        return path

    @property
    def log(self) -> Path:
        return self.path / _LOG

    @property
    def events(self) -> Path:
        return self.path / "tensorboard"

    @property
    def curves(self) -> Path:
        return self.path / "curves.png"

    def config(self) -> dict[str, Any]:
        """Plain data: no tag is constructed and no `${...}` is resolved."""
        config = migrated_config(read_mapping(self._readable(_CONFIG)))
        config = with_trained_optimizer(config, self.info())
        return config | {"run_dir": str(self.path)} if "run_dir" in config else config

    def metadata(self) -> dict[str, Any]:
        return _Entries(read_mapping(self._readable(_METADATA)), self.path / _METADATA)

    def info(self) -> dict[str, Any]:
        info = read_mapping(self._readable(_INFO))
        for key, kind in _INFO_TYPES.items():
            if key in info and not isinstance(info[key], kind):
                raise damaged(self.path / _INFO, f"its {key} is {info[key]!r}")
        return _Entries(info, self.path / _INFO)

    def seen(self) -> dict[str, np.ndarray]:
        """The record of the samples that trained and chose the model, or {} if the run has none."""
        if not os.path.lexists(self.path / _SEEN):
            return {}
        try:
            with np.load(self._readable(_SEEN)) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise damaged(self.path / _SEEN, "it is not a whole .npz file") from error

    def rows(self) -> list[Row]:
        """The log, one row an epoch. A line that a kill has torn is passed over."""
        return read_rows(self._readable(_LOG))

    def rows_backwards(self) -> Iterator[Row]:
        """As `rows`, from the newest. Each is parsed only once it is asked for."""
        rows = map(parse_row, reversed(read_lines(self._readable(_LOG))))
        return (row for row in rows if row is not None)

    def is_locked(self) -> bool:
        """Whether a job is writing here. Unlike `lock`, this needs no right to write."""
        import fcntl

        try:
            with (self.path / _LOCK).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError) as error:
            return isinstance(error, BlockingIOError)
        return False

    def refuse_if_taken(self, key: str = "run_dir") -> None:
        try:
            str(self.path).encode()  # TensorStore takes only a path that is text.
            with suppress(FileNotFoundError, NotADirectoryError):
                self.path.stat()
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "its name is not text"
            raise UserError(f"{key}: cannot use {str(self.path)!a}: {reason}") from error
        if self.is_run():
            raise UserError(
                f"{key}: {self.path} already holds a run; "
                "choose another folder, or continue it with `holdover resume`"
            )
        if self.path.exists() and not (self.path.is_dir() and self._is_vacant()):
            raise UserError(f"{key}: {self.path} is not an empty folder; choose another")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Makes this job the folder's only writer. The lock ends with the process."""
        if self.is_run() and not self.trust:  # A task may write anywhere in its run.
            refuse_links(self.path, self.path, skip=self.checkpoints)
        lock = filelock.FileLock(path := self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                path.unlink()
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"another job is writing {self.path}; wait for it or end it") from error
        except OSError as error:
            raise UserError(
                f"cannot write to {self.path}: {error.strerror}; use a folder that you can write"
            ) from error
        try:
            yield
        finally:
            lock.release()

    def create(
        self,
        config: Mapping[str, Any],
        metadata: Mapping[str, Any],
        info: Mapping[str, Any],
        seen: Mapping[str, Any] | None = None,
    ) -> None:
        """Call it under the lock. run.json comes last, since it makes the folder a run."""
        self.refuse_if_taken()
        self.write_config(config)
        self._write_json(_METADATA, metadata)
        if seen:
            with replacing(self.path / _SEEN) as draft:
                np.savez(draft, **seen)
        self._write_json(_INFO, {"format": FORMAT, "status": "running", **info})

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Leaves out `run_dir`, which would name the user's home and be wrong after a move."""
        config = {key: None if key == "run_dir" else value for key, value in config.items()}
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        try:
            parse_yaml(text)
        except ValueError as error:
            raise UserError(f"the run's config could not be read back: {error}") from error
        write_atomically(self.path / _CONFIG, text)

    def update_info(self, **changes: Any) -> None:
        self._write_json(_INFO, self.info() | changes)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keeps the status in run.json true to how the block ends."""
        self.update_info(status="running")
        try:
            yield
        except BaseException as error:
            with suppress(OSError):  # A full disk must not hide the first error.
                self.update_info(status="failed" if isinstance(error, Exception) else "interrupted")
            raise
        self.update_info(status="finished")

    def append_row(self, row: Row) -> None:
        append_line(self.log, json.dumps(row))

    def check_resumable(self, epochs: int | None) -> None:
        """Refuses a resume that would erase the log, or leave a gap in it.

        Args:
            epochs: Those finished at the checkpoint to resume from, or None if there is none.
        """
        if epochs is None and self._has_saved():
            raise UserError(
                f"the checkpoints in {self.path / _CHECKPOINTS} are gone, so the run cannot go "
                "on; restore them from a copy, or train a new run in another folder"
            )
        if epochs and (lines := len(read_lines(self._readable(_LOG)))) < epochs:
            state = f"has only {lines} of {epochs} epochs" if self.log.exists() else "is gone"
            raise UserError(
                f"{self.log} {state}; restore it from a copy, "
                "or start a new run from these weights with init_from"
            )

    def rewind_log(self, epochs: int) -> list[Row]:
        """Keeps the rows of the first `epochs`: a resumed run will write the later ones again."""
        logged = self.rows()
        rows = [row for row in logged if row["epoch"] <= epochs]
        if (dropped := len(logged) - len(rows)) and dropped > self._epochs_between_saves():
            # A kill cannot cost this many epochs, so checkpoints were damaged or deleted.
            copy = self.log.with_name(f"{_LOG}.until-{len(logged)}")
            write_atomically(copy, _as_lines(logged))
            _log.warning("the run goes back to epoch %d; its log so far is in %s", epochs, copy)
        elif dropped and not rows:
            _log.warning("the run has no checkpoint of a whole epoch, so its log begins anew")
        write_atomically(self.log, _as_lines(rows))
        return rows

    def _has_saved(self) -> bool:
        """Whether the run got past a checkpoint. An epoch's row is written before its save."""
        info, earlier = self.info(), self.rows()[:-1]
        scores = [row.get(str(name)) for row in earlier for name in info.get("main_metrics", [])]
        had_a_best = any(isinstance(score, float) and math.isfinite(score) for score in scores)
        was_due = len(earlier) >= self._epochs_between_saves()
        return info.get("status") == "finished" or had_a_best or was_due

    def _epochs_between_saves(self) -> int:
        match self.config():
            case {"checkpoint": {"every": int(every)}}:
                return every
        return 1

    def _is_vacant(self) -> bool:
        """Empty, or holding only what a job wrote that was killed inside `create`."""
        names = {entry.name for entry in self.path.iterdir()}
        whole = {name for name in names if not name.startswith(DRAFT)}
        return not names or (_LOCK in names and whole <= {_LOCK, _CONFIG, _METADATA, _SEEN})

    def _why_not_a_run(self) -> str:
        if not self.path.is_dir():
            return "there is no such folder"
        if inner := min(self.path.glob(f"*/{_INFO}"), default=None):
            whole = "; `resume`, `eval`, `compare` and `load_sweep` take a whole sweep"
            is_sweep = (self.path / PLAN).exists()
            return f"name one of the runs in it, such as {inner.parent}{whole * is_sweep}"
        return f"it has no {_INFO}"

    def _readable(self, name: str) -> Path:
        path = self.path / name
        if not self.trust:
            refuse_outside(path, self.path)
        return path

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=2) + "\n")


def _as_lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
