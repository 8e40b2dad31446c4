"""Names and digests for a run's record, which are the same in every process and hide all text."""

import hashlib
import re
from enum import Enum
from functools import partial
from typing import Any

import jax
import numpy as np

# A credential is no setting: it may be renewed, and a weak one could be guessed from its digest.
CREDENTIAL = re.compile(r"(token|secret|passw(or)?d|(api|access|secret)_?key)$", re.IGNORECASE)

_LONGEST_TEXT = 80


def name_of(thing: Any) -> str:
    """The same words in every process, which `repr` with its addresses is not."""
    return shortened(_full_name(thing))


def digest(value: Any) -> str:
    return "#" + hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:8]


def shortened(text: str) -> str:
    return str(text) if len(text) <= _LONGEST_TEXT else f"{text[:40]}...{digest(text)}"


def array_text(array: Any) -> str:
    if isinstance(array, jax.Array):
        if array.is_deleted():
            return "deleted"
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
    array = np.asarray(array)
    if array.dtype.hasobject or (array.size <= 8 and array.dtype.kind not in "cSMm"):
        return name_of(array.tolist())
    content = hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data)
    return f"{array.dtype}{list(array.shape)} {content.hexdigest()[:8]}"


def is_plain(thing: Any) -> bool:
    return type(thing) in (bool, int, float, str, type(None)) or isinstance(thing, float)


def _full_name(thing: Any) -> str:
    if isinstance(thing, partial):
        shown = (item for item in thing.keywords.items() if not CREDENTIAL.search(item[0]))
        named = (f"{name}={_full_name(value)}" for name, value in shown)
        return f"{_full_name(thing.func)}({', '.join([*map(_full_name, thing.args), *named])})"
    if isinstance(thing, tuple | list):
        return f"[{', '.join(map(_full_name, thing))}]"
    if isinstance(thing, Enum | range | np.dtype):
        return repr(thing)
    if is_plain(thing):
        return digest(thing) if isinstance(thing, str) else repr(thing)
    return getattr(thing, "__qualname__", type(thing).__qualname__)
