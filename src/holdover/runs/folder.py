"""The run folder: plain files that can be moved, copied and read without Holdover."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self

import filelock
import yaml

from holdover.errors import UserError
from holdover.runs.files import append_line, draft_of, write_atomically

FORMAT = 1

Row = dict[str, float]

_LOCK, _CONFIG, _METADATA, _INFO = ".lock", "config.yaml", "spec.json", "run.json"
_INFO_TYPES = {
    **dict.fromkeys(("format", "threads", "jobs"), int),
    **dict.fromkeys(("main_metrics", "import_paths", "resumed_on"), list),
    "versions": dict,
}
_log = logging.getLogger(__name__)
# libyaml, where PyYAML has it: parsing in Python would be most of the time to read a sweep.
_SafeLoader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


def _is_row(parsed: object) -> bool:
    return isinstance(parsed, dict) and type(parsed.get("epoch")) in (int, float)


def _damaged(path: Path, how: str) -> UserError:
    return UserError(f"{path} is damaged: {how}; restore it from a copy")


class _Entries(dict[str, Any]):
    """A file's mapping, which blames the file for a key that is missing."""

    def __init__(self, entries: Mapping[str, Any], path: Path) -> None:
        super().__init__(entries)
        self._path = path

    def __missing__(self, key: str) -> NoReturn:
        raise _damaged(self._path, f"it has no {key}")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """An existing run, in a format that this release can read."""
        folder = cls(Path(path).expanduser().resolve())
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
        return (self.path / _INFO).is_file()

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def log(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def events(self) -> Path:
        return self.path / "tensorboard"

    @property
    def curves(self) -> Path:
        return self.path / "curves.png"

    def config(self) -> dict[str, Any]:
        """Plain data: no tag is constructed and no `${...}` is resolved."""
        return self._read(_CONFIG, lambda text: yaml.load(text, _SafeLoader))

    def metadata(self) -> dict[str, Any]:
        return _Entries(self._read(_METADATA, json.loads), self.path / _METADATA)

    def info(self) -> dict[str, Any]:
        info = self._read(_INFO, json.loads)
        for key, kind in _INFO_TYPES.items():
            if key in info and not isinstance(info[key], kind):
                raise _damaged(self.path / _INFO, f"its {key} is {info[key]!r}")
        return _Entries(info, self.path / _INFO)

    def rows(self) -> list[Row]:
        """The log, one row an epoch. A line that a kill has torn is passed over."""
        if not self.log.exists():
            return []
        lines = self.log.read_bytes().splitlines()
        with suppress(ValueError):  # a sound log is parsed in one call, which is much faster
            rows = json.loads(b"[%b]" % b",".join(lines))
            if len(rows) == len(lines) and all(map(_is_row, rows)):
                return rows
        rows = []
        for number, line in enumerate(lines, start=1):
            row = None
            with suppress(ValueError):
                row = json.loads(line)
            if _is_row(row):
                rows.append(row)
            elif line.strip():
                _log.warning("%s, line %d, is damaged and was passed over", self.log, number)
        return rows

    def refuse_if_taken(self, key: str = "run_dir") -> None:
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
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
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
        self, config: Mapping[str, Any], metadata: Mapping[str, Any], info: Mapping[str, Any]
    ) -> None:
        """Call it under the lock. run.json comes last, since it makes the folder a run."""
        self.refuse_if_taken()
        self.write_config(config)
        self._write_json(_METADATA, metadata)
        self._write_json(_INFO, {"format": FORMAT, "status": "running", **info})

    def write_config(self, config: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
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
            with suppress(OSError):  # a full disk must not hide the first error
                self.update_info(status="failed" if isinstance(error, Exception) else "interrupted")
            raise
        self.update_info(status="finished")

    def append_row(self, row: Row) -> None:
        append_line(self.log, json.dumps(row))

    def rewind_log(self, epochs: int) -> list[Row]:
        """Keeps the rows of the first `epochs`: a resumed run will write the later ones again."""
        rows = [row for row in self.rows() if row["epoch"] <= epochs]
        write_atomically(self.log, "".join(json.dumps(row) + "\n" for row in rows))
        return rows

    def _is_vacant(self) -> bool:
        """Empty, or holding only what a job wrote that was killed inside `create`."""
        names = {entry.name for entry in self.path.iterdir()}
        drafts = {draft_of(self.path / name).name for name in (_CONFIG, _METADATA, _INFO)}
        return not names or (_LOCK in names and names <= {_LOCK, _CONFIG, _METADATA, *drafts})

    def _why_not_a_run(self) -> str:
        if not self.path.is_dir():
            return "there is no such folder"
        if inner := min(self.path.glob(f"*/{_INFO}"), default=None):
            whole = "; the command `holdover resume` takes a whole sweep"
            is_sweep = (self.path / "sweep.json").exists()
            return f"name one of the runs in it, such as {inner.parent}{whole * is_sweep}"
        return f"it has no {_INFO}"

    def _read(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        path = self.path / name
        try:
            content = parse(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, yaml.YAMLError) as error:
            reason = " ".join(str(error).split())
            raise UserError(f"cannot read {path} ({reason}); restore it from a copy") from error
        if not isinstance(content, dict):
            raise _damaged(path, "it holds no mapping")
        return content

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=2) + "\n")
