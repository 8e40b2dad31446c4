"""From the labels that a user gives to numbered classes."""

import logging
import re
from collections.abc import Collection, Sequence

import numpy as np

from holdover.data.files import some
from holdover.errors import UserError
from holdover.formats.order import natural
from holdover.formats.tables import is_missing

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?%?")
# A measurement may have a unit, or a sign for "below the limit of detection".
_MEASUREMENT = re.compile(rf"[<>≤≥~]? ?({_NUMBER.pattern}) ?(?:[^\W\d]|[°/]){{0,5}}")
_LIST = re.compile(r"[|;]|[^\W\d],\w|^\[.*,.*\]$")
_FEW_GRADES, _SAMPLES_PER_GRADE = 10, 5
_LIKELY_NAMES = re.compile(r"none|-+", re.IGNORECASE)  # as in mild and none, or in + and -


def encode(labels: Sequence[str], where: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each label's number, and the classes in natural order."""
    classes = tuple(sorted(set(labels), key=natural))
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), []).append(name)
    if twins := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        log.warning(f"{where}: these differ only in case, and are separate classes: {some(twins)}")
    number = {name: i for i, name in enumerate(classes)}
    return np.array([number[label] for label in labels], np.int32), classes


def require_two(classes: Sequence[str], where: object, advice: str) -> None:
    if not classes:
        raise UserError(f"{where} has no class; {advice}")
    if len(classes) < 2:
        raise UserError(f"{where} has only the class '{classes[0]}'; {advice}")


def as_text(labels: np.ndarray) -> list[str]:
    """An array of whole numbers or names, as class names."""
    return (labels.astype(int) if labels.dtype.kind == "f" else labels).ravel().astype(str).tolist()


def missing_labels(labels: Collection[str]) -> set[str]:
    """The labels that stand for no value. `None` and `-` do so only among numbers."""
    markers = set(filter(is_missing, labels))
    if all(_NUMBER.fullmatch(label) for label in set(labels) - markers):
        return markers
    return {label for label in markers if not _LIKELY_NAMES.fullmatch(label)}


def warn_of_markers(classes: Sequence[str], where: object, advice: str) -> None:
    if markers := [f"'{name}'" for name in classes if is_missing(name)]:
        log.warning(f"{where}: {some(markers)} counts as a class; if it means no label, {advice}")


def are_continuous(classes: Sequence[str], samples: int) -> bool:
    """Whether the labels are measurements, and neither class numbers nor a few grades."""
    numbers = [match[1] for match in map(_MEASUREMENT.fullmatch, classes) if match]
    if len(classes) < 3 or len(numbers) < len(classes):
        return False
    if not all(re.fullmatch(r"-?\d{1,18}", number) for number in numbers):
        return len(classes) > min(_FEW_GRADES, samples / _SAMPLES_PER_GRADE)
    values = set(map(int, numbers))
    counts_up = min(values) in (0, 1) and max(values) <= 1.1 * len(values)
    return len(values) > _FEW_GRADES and not counts_up


def lists_among(classes: Sequence[str]) -> list[str]:
    """The labels that list several classes, such as big|lobed. `carcinoma, NOS` does not."""
    known = set(classes)
    joined = {name for name in classes if ", " in name and known & set(name.split(", "))}
    return [name for name in classes if name in joined or _LIST.search(name)]
