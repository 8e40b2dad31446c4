"""The failures that Holdover explains in one line, and helpers that word them."""

import difflib
import errno
import logging
import re
import signal
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

NO_GPU = "device: JAX sees no GPU; install the `cuda` extra and check the driver, or use device=cpu"

# Control characters, those that turn the direction of writing, and undecodable bytes of a name.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_EXHAUSTED = re.compile(r"RESOURCE_EXHAUSTED|Out of memory|CUDA_ERROR_OUT_OF_MEMORY")
_REQUEST = re.compile(r"allocat\w* ([\d.]+) ?(bytes|[KMGT]iB)")
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.ESTALE)


class UserError(ValueError):
    """A mistake found before training starts. The message names the key or file, and the fix."""


class RunError(RuntimeError):
    """Training cannot go on. The last good checkpoint is untouched."""


class Diverged(RunError):
    """The loss or the model is no longer finite, and would not be after a resume either."""

    def __init__(self, what: str, epoch: int | None = None) -> None:
        super().__init__(what, epoch)

    def __str__(self) -> str:
        what, epoch = self.args
        return (
            f"training diverged{f' in epoch {epoch}' if epoch else ''}: {what} is not finite; "
            "train a new run with a lower schedule.base_lr or with optimizer.clip_norm"
        )


class OutOfMemory(RunError):
    """One line of advice in place of XLA's report that memory ran out."""


class MachineFault(RunError):
    """Another process of the run has died or its disk has failed, whatever the settings."""


class StopTraining(Exception):
    """Raised by a callback, it ends the run after this epoch. Its message is the reason."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, and the run can be resumed."""

    saved: Any = None  # the folder of the run or the sweep, once there is one that opens

    def __init__(self, signum: int) -> None:
        super().__init__(signum)
        self.signum = signum

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.signum).name}"


def printable(text: object) -> str:
    """Writes out the characters that a terminal would obey or a file would reject, as `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def suggest(word: object, valid: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    names = sorted(map(str, valid))
    if nearest := difflib.get_close_matches(str(word), names, n=1):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(names)}"


@contextmanager
def blame(culprit: str, kind: type[Exception] = UserError) -> Iterator[None]:
    """Turns whatever a user's own code raises into one line that names `culprit`."""
    try:
        with without_exit(culprit, kind):
            yield
    except (UserError, RunError):
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise kind(f"{culprit}: {type(error).__name__}: {first_line}{_origin(error)}") from error


@contextmanager
def without_exit(culprit: str, kind: type[Exception]) -> Iterator[None]:
    """Makes a failure of `sys.exit` in a user's own code, since an exit with 0 means success."""
    try:
        yield
    except SystemExit as error:
        raise kind(f"{culprit}: it called sys.exit({error.code!r}){_origin(error)}") from error


@contextmanager
def advice_on_memory() -> Iterator[None]:
    """Turns an error that was caused by a lack of memory into `OutOfMemory`.

    As a decorator, it also frees the arrays of the function that failed.
    """
    try:
        yield
    except OutOfMemory:
        raise
    except Exception as error:
        chain = list(_causes(error))
        exhausted = next(filter(_is_exhaustion, reversed(chain)), None)
        if not exhausted:
            raise
        for link in chain:  # A sweep keeps this error, and its next job needs the memory.
            traceback.clear_frames(link.__traceback__)
        raise OutOfMemory(
            f"the device ran out of memory{_request(exhausted)}; lower batch_size, the model's "
            "size, data.size or replay.capacity, or end other jobs that use the device"
        ) from error


def is_of_the_machine(error: BaseException) -> bool:
    """Whether a lost process or a disk is to blame, so that the same run may succeed next time."""
    return any(
        isinstance(cause, MachineFault) or getattr(cause, "errno", None) in _OF_THE_DISK
        for cause in _causes(error)
    )


def _origin(error: BaseException) -> str:
    """The innermost line that belongs to neither Holdover nor an installed library."""
    libraries = (str(Path(__file__).parent), str(Path(traceback.__file__).parent), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename:
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_exhaustion(error: BaseException) -> bool:
    """Whether Python or JAX raised it for lack of memory. An error that quotes one is not."""
    is_from_jax = type(error) is ValueError or type(error).__module__.startswith("jax")
    return isinstance(error, MemoryError) or (is_from_jax and bool(_EXHAUSTED.search(str(error))))


def _request(error: BaseException) -> str:
    match = _REQUEST.search(str(error))
    if not match:
        return ""
    size = float(match[1]) * 1024 ** "bKMGT".index(match[2][0]) / 2**20
    amount = f"{size:,.1f} MiB" if size < 1024 else f"{size / 1024:,.1f} GiB"
    return f" when asked for {amount} more"


@contextmanager
def without_warnings(logger: str) -> Iterator[None]:
    """In the block, the logger of this name and those below it pass on only errors."""
    log = logging.getLogger(logger)
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
