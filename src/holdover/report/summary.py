"""The summary at the end of a run: how it went, where it is, and what to type next."""

import math
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from holdover.errors import printable
from holdover.report.progress import duration, say
from holdover.runs.folder import Row, RunFolder
from holdover.runs.metrics import Metric, directions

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
    except KeyboardInterrupt:
        if _wanted.get():
            say(f"Stopped. Carry on with:\n  {program()} resume {_argument(folder, trust)}")
        raise


def summarize(
    folder: RunFolder, ended: str | None, *, next_command: str | None, trust: bool
) -> None:
    """`ended` is what has ended the run, if anything but its epochs."""
    if not _wanted.get():
        return
    rows, config, run = folder.rows(), folder.config(), _argument(folder, trust)
    if rows:
        done = f"{rows[-1]['epoch']} epoch{'s' * (rows[-1]['epoch'] > 1)}"
        say(f"\nFinished {done} in {duration(rows[-1]['total_time'])}.")
        if ended:
            say(_why(ended, config))
        if tested := _tested(rows[-1]):
            say(tested)
    for line in _scores(folder.info(), rows):
        say(f"  {line}")
    say(f"The run is in {typed(folder.path)}, with its learning curves in {folder.curves.name}.")
    commands = [(next_command or "").format(run), f"eval {run}", f"inspect {run}"]
    if changes := _to_train_on(ended, rows[-1]["epoch"] if rows else 0, config):
        commands.append(" ".join(["resume", run, *changes]))
    say("\n".join(["Next:", *(f"  {program()} {command}" for command in commands if command)]))


def _to_train_on(ended: str | None, epoch: float, config: Mapping[str, Any]) -> list[str]:
    """The overrides with which a resume is worth suggesting, if there are any."""
    lifted = [f"{ended}=null"] if ended in STOPPING_KEYS else []
    if epoch < config["epochs"]:
        return lifted
    return [*lifted, f"epochs={2 * config['epochs']}"] if gains_from_more_epochs(config) else []


def _why(ended: str, config: Mapping[str, Any]) -> str:
    if ended == "stop_at":
        return f"It met stop_at={config.get('stop_at')} on fresh episodes."
    if ended == "early_stop":
        return (
            f"It stopped improving for early_stop={config['early_stop']} epochs; "
            "--checkpoint best opens its best."
        )
    return f"A callback stopped it: {ended}"


def _tested(last: Row) -> str:
    """The score that a run gets once it has met its `stop_at`."""
    for key in last:
        if key.startswith("test_") and f"{key}_low" in last:
            score, low, high = (last[key + end] for end in ("", "_low", "_high"))
            return (
                f"On further episodes, which chose nothing, its {key.removeprefix('test_')} is "
                f"{score:.4g} (95% interval {low:.3g} to {high:.3g})."
            )
    return ""


def _scores(info: Mapping[str, Any], rows: Sequence[Row]) -> Iterator[str]:
    for name in info["main_metrics"]:
        if scored := [row for row in rows if name in row]:
            metric, last = Metric(name, directions(info).get(name, True)), scored[-1]
            finite = [row for row in reversed(scored) if math.isfinite(row[name])]
            # Only an epoch that was evaluated can become the best checkpoint.
            finite = [row for row in finite if row.get("eval_time", 1)]
            best = max(finite, key=lambda row: metric.signed(row[name]), default=last)
            note = f" (best {best[name]:.4g}, in epoch {best['epoch']})"
            # The best test score is not shown, because nothing may be selected by the test set.
            shows_best = best is not last and not name.startswith("test_")
            yield f"{name} {last[name]:.4g}{note * shows_best}"


def _argument(folder: RunFolder, trust: bool) -> str:
    return typed(folder.path) + (" --trust" if trust else "")


def gains_from_more_epochs(config: Mapping[str, Any]) -> bool:
    """Whether the rate is fixed. Any other schedule has decayed by the last epoch."""
    return config["schedule"].get("name") == "fixed"


def program() -> str:
    """How to call the command: `holdover`, or its path if it is not on the PATH."""
    script = Path(sys.argv[0])
    if script.name != "holdover" or shutil.which("holdover") == str(script.absolute()):
        return "holdover"
    return typed(script.absolute())


def typed(path: Path) -> str:
    """A path as one would type it in the working folder."""
    inside = path.is_relative_to(Path.cwd())
    text = str(path.relative_to(Path.cwd()) if inside else path)
    if printable(text) == text:
        return shlex.quote(f"./{text}" if text.startswith("-") else text)
    # The shell's $'...' spells out the bytes that must not reach the terminal as they are.
    return "$'{}'".format(repr(os.fsencode(text) + b'"')[2:-2])
