"""One line of advice in place of XLA's report that memory ran out."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from holdover.errors import RunError

_EXHAUSTED = re.compile(r"RESOURCE_EXHAUSTED|Out of memory|CUDA_ERROR_OUT_OF_MEMORY")
_REQUEST = re.compile(r"allocat\w* ([\d.]+) ?(bytes|[KMGT]iB)")


class OutOfMemory(RunError):
    pass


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
        if not (exhausted := next(filter(_is_exhaustion, reversed(chain)), None)):
            raise
        for link in chain:  # A sweep keeps this error, and its next job needs the memory.
            traceback.clear_frames(link.__traceback__)
        raise OutOfMemory(
            f"the device ran out of memory{_request(exhausted)}; lower batch_size, the model's "
            "size, data.size or replay.capacity, or end other jobs that use the device"
        ) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_exhaustion(error: BaseException) -> bool:
    """Whether Python or JAX raised it for lack of memory. An error that quotes one is not."""
    is_from_jax = type(error) is ValueError or type(error).__module__.startswith("jax")
    return isinstance(error, MemoryError) or (is_from_jax and bool(_EXHAUSTED.search(str(error))))


def _request(error: BaseException) -> str:
    if not (match := _REQUEST.search(str(error))):
        return ""
    size = float(match[1]) * 1024 ** "bKMGT".index(match[2][0]) / 2**20
    amount = f"{size:,.1f} MiB" if size < 1024 else f"{size / 1024:,.1f} GiB"
    return f" when asked for {amount} more"
