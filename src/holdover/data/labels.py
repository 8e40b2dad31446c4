"""From the labels that a user gives to numbered classes."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from holdover.data.files import some
from holdover.errors import UserError
from holdover.formats.order import natural
from holdover.formats.tables import is_missing

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?%?")
# A measurement may have a unit or a currency, or a sign for "below the limit of detection".
_MEASUREMENT = re.compile(
    rf"[<>≤≥~]? ?[$€£¥₹]? ?((?:\d{{1,3}}[,.' ])*{_NUMBER.pattern}) ?(?:[^\W\d]|[°/$€£¥₹]){{0,5}}"
)
_LIST = re.compile(r"[|;]|[^\W\d],\w|^\[.*,.*\]$")
_FEW_GRADES, _SAMPLES_PER_GRADE = 10, 5
_MOSTLY = 0.8  # A column is one of numbers if this share of its distinct cells are.
_LIKELY_NAMES = re.compile(r"none|-+", re.IGNORECASE)  # as in mild and none, or in + and -


def encode(labels: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each label's number, and the classes in natural order."""
    classes = tuple(sorted(set(labels), key=natural))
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


def refuse_twins(classes: Sequence[str], vouched: Collection[str]) -> None:
    """Cat and cat are most likely one class, unless the user has named one. A and a are two."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), []).append(name)
    for first, *others in spellings.values():
        if others and len(first) > 1 and not {first, *others} & set(vouched):
            raise UserError(
                f"data: the classes {first} and {others[0]} differ only in case; spell them alike, "
                f"or merge them with data.names={{{first}:{others[0]}}}, or keep both with "
                f"data.names={{{first}:{first}}}"
            )


def refuse_markers(classes: Sequence[str], advice: str) -> None:
    """Python writes None for a missing label, while a person writes none, or + and -."""
    meant = {"none", "-"} if "+" in classes else {"none"}
    if markers := [repr(name) for name in classes if is_missing(name) and name not in meant]:
        raise UserError(
            f"data: the label {some(markers)} may mean that an image has none; leave those images "
            f"out, or if it is a class, {advice}"
        )


def are_continuous(classes: Sequence[str], samples: int, *, may_be_numbered: bool = True) -> bool:
    """Whether the labels are measurements, and neither class numbers nor a few grades.

    Args:
        classes: The distinct labels, of which a few may be words such as `unknown`.
        samples: How many images they label.
        may_be_numbered: Whether 1, 2, 3 and so on may number classes. Under `age` they do not.
    """
    numbers = [match[1] for match in map(_MEASUREMENT.fullmatch, classes) if match]
    if len(numbers) < max(3, _MOSTLY * len(classes)):
        return False
    if not all(re.fullmatch(r"-?\d{1,18}", number) for number in numbers):
        return len(numbers) > min(_FEW_GRADES, samples / _SAMPLES_PER_GRADE)
    values = set(map(int, numbers))
    counts_up = min(values) in (0, 1) and max(values) <= 1.1 * len(values)
    return len(values) > _FEW_GRADES and not (counts_up and may_be_numbered)


def lists_among(classes: Sequence[str]) -> list[str]:
    """The labels that list several classes, such as big|lobed. `carcinoma, NOS` does not."""
    known = set(classes)
    joined = {name for name in classes if ", " in name and known & set(name.split(", "))}
    return [name for name in classes if name in joined or _LIST.search(name)]
