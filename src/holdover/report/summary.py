"""The summary at the end of a run: how it went, where it is, and what to type next."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from holdover.errors import Interrupted, printable
from holdover.report.notebook import is_notebook
from holdover.report.progress import duration, say
from holdover.runs.folder import Row, RunFolder
from holdover.trees import flatten

# A run that one of these keys has ended trains on once a resume changes the key.
STOPPING_KEYS = ("stop_at", "early_stop")
_wanted = ContextVar("wanted", default=True)


@contextmanager
def without_summaries() -> Iterator[None]:
    """Turns the summaries off, for the jobs of a sweep, which prints one of its own."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def advice_on_interruption(folder: RunFolder, *, trust: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        if isinstance(stop, Interrupted) and any(folder.checkpoints.glob("[0-9]*")):
            stop.saved = folder
        if _wanted.get():
            say(f"Stopped. Carry on with:\n  {_resume_command(folder, trust)}")
        raise


def _resume_command(folder: RunFolder, trust: bool) -> str:
    if not is_notebook():
        return f"{program()} resume {_argument(folder, trust)}"
    call = f"holdover.resume({shown_path(folder.path)!r}{', trust=True' * trust})"
    has_objects = any(x and key.endswith(".given") for key, x in flatten(folder.config()).items())
    return call + "  # and the objects that you passed" * has_objects


def summarize(
    folder: RunFolder, ended: str | None, *, best: int | None, next_command: str | None, trust: bool
) -> None:
    """`ended` is what has ended the run early, and `best` the epoch of its best checkpoint."""
    if not _wanted.get():
        return
    rows, config, run = folder.rows(), folder.config(), _argument(folder, trust)
    if rows:
        done = f"{rows[-1]['epoch']} epoch{'s' * (rows[-1]['epoch'] > 1)}"
        # A notebook stores what it prints, and a time would differ whenever it is run again.
        taken = "" if is_notebook() else f" in {duration(rows[-1]['total_time'])}"
        say(f"\nFinished {done}{taken}.")
        if ended:
            say(_why(ended, config))
    for line in scores(folder.info()["main_metrics"], rows, best):
        say(f"  {line}")
    say(f"The run is in {typed(folder.path)}, with its learning curves in {folder.curves.name}.")
    if is_notebook():  # The commands are for a shell.
        return
    commands = [(next_command or "").format(run), f"eval {run}", f"inspect {run}"]
    changes = _to_train_on(ended, rows[-1]["epoch"] if rows else 0, config)
    if changes:
        commands.append(" ".join(["resume", run, *changes]))
    say("\n".join(["Next:", *(f"  {program()} {command}" for command in commands if command)]))


def _to_train_on(ended: str | None, epoch: float, config: Mapping[str, Any]) -> list[str]:
    """The overrides with which a resume is worth suggesting, if there are any."""
    lifted = [f"{ended}=null"] if ended in STOPPING_KEYS else []
    if epoch < config["epochs"]:
        return lifted
    return [*lifted, f"epochs={2 * config['epochs']}"]


def _why(ended: str, config: Mapping[str, Any]) -> str:
    if ended == "stop_at":
        return f"It met stop_at={config.get('stop_at')} on fresh episodes."
    if ended == "early_stop":
        return (
            f"It stopped improving for early_stop={config['early_stop']} epochs; "
            "--checkpoint best opens its best."
        )
    return f"A callback stopped it: {ended}"


def scores(names: Sequence[str], rows: Sequence[Row], best: int | None) -> Iterator[str]:
    """A line for each main metric. A held-out score leads, since the others may have chosen."""
    scored = [row for row in rows if any(name in row for name in names)]
    if not scored:
        return
    last = scored[-1]
    kept = next((row for row in scored[:-1] if row["epoch"] == best), {})
    # An agent's metric has one name on the episodes that choose, and `test_` on fresh ones.
    twins = [f"test_{name}" for name in names]
    for name in dict.fromkeys(name for name in (*twins, *names) if name in last):
        line = f"{name} {last[name]:.4g}"
        if f"{name}_low" in last and f"{name}_high" in last:
            line += f" (95% interval {last[f'{name}_low']:.3g} to {last[f'{name}_high']:.3g})"
        if name in twins:
            line += " on held-out episodes"
        elif f"test_{name}" in last:
            line += " on the episodes that were watched in training"
        if name in kept and not name.startswith("test_"):
            is_leading = name == next(name for name in names if name in kept)
            note = "best {:.4g}, in epoch {}" if is_leading else "{:.4g} in epoch {}"
            line += f" ({note.format(kept[name], best)})"
        yield line


def _argument(folder: RunFolder, trust: bool) -> str:
    return typed(folder.path) + (" --trust" if trust else "")


def program() -> str:
    """How to call the command: `holdover`, or its path if it is not on the PATH."""
    script = Path(sys.argv[0])
    if script.name != "holdover" or shutil.which("holdover") == str(script.absolute()):
        return "holdover"
    return typed(script.absolute())


def shown_path(path: Path) -> str:
    """From the working folder if it lies there, so that a shared output names no user's home."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def typed(path: Path) -> str:
    """A path as one would type it in the working folder."""
    text = shown_path(path)
    if printable(text) == text:
        return shlex.quote(f"./{text}" if text.startswith("-") else text)
    # The shell's $'...' spells out the bytes that must not reach the terminal as they are.
    return "$'{}'".format(repr(os.fsencode(text) + b'"')[2:-2])
