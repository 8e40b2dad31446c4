"""Applies a function to many samples, and raises one error that lists every faulty one."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from holdover.data.files import private_folder
from holdover.errors import UserError

T = TypeVar("T")
R = TypeVar("R")


def each(work: Callable[[T], R], items: Iterable[T], ahead: int = 64) -> Iterator[R]:
    """Maps in order, on threads and in bounded memory. Faults are raised together, at the end."""

    def attempt(item: T) -> R | UserError:
        try:
            return work(item)
        except UserError as error:
            return UserError(str(error))  # This drops the traceback, which holds the pixels.

    faults: list[str] = []
    items = iter(items)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while chunk := list(islice(items, ahead)):
            for result in pool.map(attempt, chunk):
                if isinstance(result, UserError):
                    faults.append(str(result))
                else:
                    yield result
    refuse(faults)


def refuse(faults: Sequence[str], advice: str = "", most: int = 50) -> None:
    """Raises one error for all faults, if any. A list too long for a line also goes to a file."""
    if not faults:
        return
    count = "1 sample" if len(faults) == 1 else f"{len(faults)} samples"
    message = f"{count} cannot be used; fix or remove: {'; '.join(faults[:most])}"
    if len(faults) > most:
        text = "\n".join(faults).encode(errors="replace") + b"\n"
        try:
            report = private_folder("faults") / f"{hashlib.sha256(text).hexdigest()[:12]}.txt"
            report.write_bytes(text)
            message += f"; the whole list is in {report}"
        except OSError:
            message += f"; {'; '.join(faults[most:])}"
    raise UserError(message + advice)
