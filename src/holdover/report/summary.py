"""The closing words of a run: how it went, where it is, and what to type next."""

import math
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from holdover.report.progress import duration, say
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import merit

_USES = {
    "classify": "predict {} IMAGE_OR_FOLDER",
    "detect": "predict {} IMAGE_OR_FOLDER --draw boxes",
    "diffuse": "sample {} --out grid.png",
}

_wanted = ContextVar("wanted", default=True)


@contextmanager
def without_summaries() -> Iterator[None]:
    """For the jobs of a sweep, which has closing words of its own."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def summarized(folder: RunFolder, *, trust: bool) -> Iterator[None]:
    if not _wanted.get():
        yield
        return
    run = typed(folder.path) + (" --trust" if trust else "")
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. Carry on with:\n  {program()} resume {run}")
        raise
    rows = folder.rows()
    epochs = folder.config()["epochs"]
    is_early = bool(rows) and rows[-1]["epoch"] < epochs
    if rows:
        done = f"{rows[-1]['epoch']} epoch{'s' * (rows[-1]['epoch'] > 1)}"
        say(f"\nFinished {done} in {duration(rows[-1]['total_time'])}.")
    if is_early:
        fresh = next((v for name, v in rows[-1].items() if name.startswith("fresh_")), math.nan)
        say(f"It met stop_at={folder.config().get('stop_at')}, with {fresh:.4g} on fresh episodes.")
    for name in folder.info()["main_metrics"]:
        if scored := [row for row in rows if name in row]:
            best = max(reversed(scored), key=lambda row: merit(name, row[name]))
            note = (
                "" if best is scored[-1] else f" (best {best[name]:.4g}, in epoch {best['epoch']})"
            )
            say(f"  {name} {scored[-1][name]:.4g}{note}")
    say(f"The run is in {typed(folder.path)}, with its learning curves in {folder.curves.name}.")
    say("Next:")
    if command := _USES.get(folder.config()["task"]):
        say(f"  {program()} {command.format(run)}")
    say(f"  {program()} eval {run}")
    say(f"  {program()} inspect {run}")
    if is_early:
        say(f"  {program()} resume {run} stop_at=null")
    elif gains_from_more_epochs(folder.config()):
        say(f"  {program()} resume {run} epochs={2 * epochs}")


def gains_from_more_epochs(config: Mapping[str, Any]) -> bool:
    """Any schedule but a fixed one has run its course by the last epoch."""
    return config["schedule"].get("name") == "fixed"


def program() -> str:
    """The command as the user can type it: its folder need not be on the PATH."""
    script = Path(sys.argv[0])
    if script.name != "holdover" or shutil.which("holdover") == str(script.absolute()):
        return "holdover"
    return typed(script.absolute())


def typed(path: Path) -> str:
    """A path as one would type it in the working folder."""
    inside = path.is_relative_to(Path.cwd())
    return shlex.quote(str(path.relative_to(Path.cwd()) if inside else path))
