"""From the cells of a table, or from arrays, to classes, ticks or numbers to predict."""

import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from holdover.data.files import refuse, some
from holdover.data.source import Source
from holdover.errors import UserError
from holdover.formats.numbers import parse_number
from holdover.formats.tables import Row, Table, is_missing
from holdover.formats.text import natural

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?%?")
# A measurement may have a unit or a currency, or a sign for "below the limit of detection".
_MEASUREMENT = re.compile(
    rf"[<>≤≥~]? ?[$€£¥₹]? ?((?:\d{{1,3}}[,.' ])*{_NUMBER.pattern}) ?(?:[^\W\d]|[°/$€£¥₹]){{0,5}}"
)
_LIST = re.compile(r"[|;]|[^\W\d],\w|^\[.*,.*\]$")
_FEW_GRADES, _SAMPLES_PER_GRADE = 10, 5
_MOSTLY = 0.8  # A column is one of numbers if this share of its distinct cells are.
_LIKELY_NAMES = re.compile(r"none|-+", re.IGNORECASE)  # as in mild and none, or in + and -

T = TypeVar("T")

_TICKS = dict.fromkeys(("1", "+1", "true", "yes", "x"), True)
_TICKS |= dict.fromkeys(("0", "-1", "\N{MINUS SIGN}1", "false", "no"), False)

LARGEST_NUMBER = 1e18  # Its square still fits into float32.
_FEW = 0.05  # If only this fraction of the rows makes data multi-label, they may be mistakes.


class Targets(NamedTuple):
    """The `labels` and `classes` of a Source."""

    labels: np.ndarray
    classes: tuple[str, ...]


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


def text_of(cell: str) -> str:
    """The cell's text, with 2.0 read as 2: pandas writes it so in a column with a gap."""
    cell = " ".join(cell.split())
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0{1,2})?", cell)
    return unicodedata.normalize("NFKC", whole[1]) if whole else cell


def tick_of(cell: str) -> bool | None:
    """Whether the cell says that its column's class applies, or None if it says neither."""
    return _TICKS.get(unicodedata.normalize("NFKC", text_of(cell)).lower())


def read_ticks(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    """A boolean for each row and column. An empty cell is false."""

    def read(cell: str) -> bool | None:
        return tick_of(cell or "0")

    if {"0", "-1"} <= {text_of(row.cell(column)) for row in rows for column in columns}:
        raise UserError(
            f"{table.path.name}: its ticks are -1, 0 and 1, so one of them may mean unsure; "
            "write only 0 and 1, or use task=regress if they are numbers to predict"
        )
    advice = "; columns of numbers to predict need task=regress"
    return np.array(_read(table, rows, columns, read, "0 or 1", advice))


def read_numbers(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    """A number for each row and column."""
    mark = table.decimal_mark(rows, columns)

    def read(cell: str) -> float | None:
        try:
            number = parse_number(cell, mark)
        except ValueError:
            return None
        return number if abs(number) <= LARGEST_NUMBER else None

    return np.array(_read(table, rows, columns, read, f"a number up to {LARGEST_NUMBER}"))


def read_lists(cells: Sequence[str], separator: str | None, where: object) -> Targets:
    """From cells such as `big|lobed` or `['big', 'lobed']`. An empty cell lists no class."""
    pattern = re.escape(separator) if separator else "[|;,]"
    lists = [_items(cell, pattern) for cell in cells]
    numbers, classes = encode([item for items in lists for item in items])
    ticks = np.zeros((len(cells), len(classes)), bool)
    ticks[np.repeat(range(len(cells)), list(map(len, lists))), numbers] = True
    if empty := cells.count(""):
        log.warning(f"{where}: no class applies to the {empty:,} images whose cell is empty")
    if not separator and max(map(len, lists)) == 1 and any(" " in name for name in classes):
        log.warning(f"{where}: no cell lists two labels; if spaces part them, set data.separator")
    return Targets(ticks, classes)


def _items(cell: str, pattern: str) -> list[str]:
    items = re.split(pattern, cell)
    if cell.startswith("[") and cell.endswith("]"):  # pandas writes a Python list like this.
        items = [item.strip().strip("'\"") for item in re.split(pattern, cell[1:-1])]
    return list(filter(None, map(text_of, items)))


def _read(
    table: Table,
    rows: Sequence[Row],
    columns: Sequence[int],
    read: Callable[[str], T | None],
    wanted: str,
    advice: str = "",
) -> list[list[T | None]]:
    values = [[read(row.cell(column)) for column in columns] for row in rows]
    faults = [
        f"{table.path.name}, line {row.line}: "
        f"'{row.cell(columns[own.index(None)])}' is not {wanted}"
        for row, own in zip(rows, values, strict=True)
        if None in own
    ]
    refuse(faults, advice, most=5)
    return values


def from_ticks(
    ticks: np.ndarray,
    classes: Sequence[str],
    names: Sequence[str],
    where: object,
    multilabel: bool | None = None,
) -> Targets:
    """From a boolean for each image and class. They are one-hot if every image has one class.

    Args:
        ticks: Whether each class applies, as [images, classes].
        classes: The name of each column.
        names: The name of each image, for messages.
        where: The file, for messages.
        multilabel: Whether an image may have none or several. By default the ticks decide.
    """
    odd = [names[row] for row in np.flatnonzero(ticks.sum(1) != 1).tolist()]
    if odd and multilabel is False:
        raise UserError(
            f"{where}: these have no class or several: {some(odd)}; "
            "mend them, or set data.multilabel=true"
        )
    if multilabel is None and 0 < len(odd) <= _FEW * len(ticks):
        log.warning(f"{where}: it counts as multi-label only because of these rows: {some(odd)}")
    is_multilabel = multilabel or odd
    return Targets(ticks if is_multilabel else ticks.argmax(1).astype(np.int32), tuple(classes))


def from_label_arrays(
    parts: Sequence[Any], names: Sequence[str], where: object, *, numeric: bool
) -> Targets:
    """From each split's array of labels, once `check_label_array` has passed it.

    Args:
        parts: The arrays. A DataFrame's headings name its columns, and others are numbered.
        names: The name of each image, for messages.
        where: The data's name, for messages.
        numeric: Whether the labels are numbers to predict.
    """
    tables = [np.asarray(part).reshape(len(part), -1) for part in parts if len(part)]
    if len({table.shape[1] for table in tables}) > 1:
        raise UserError(f"{where}: the splits' labels have different numbers of columns")
    columns = tuple(map(str, getattr(parts[0], "columns", range(tables[0].shape[1]))))
    if numeric:
        return Targets(np.concatenate(tables).astype(float), columns)
    if len(columns) > 1:
        return from_ticks(np.concatenate(tables) > 0, columns, names, where)
    return Targets(*encode([label for table in tables for label in as_text(table)]))


def check_label_array(labels: np.ndarray, count: int, *, numeric: bool) -> None:
    """Refuses an array that does not hold the labels of `count` images."""
    if labels.shape[:1] != (count,) or labels.ndim > 2 or 0 in labels.shape[1:]:
        raise UserError(
            f"the shape {labels.shape} is not one label for each of {count} images, nor one row"
        )
    if numeric:
        if labels.dtype.kind not in "biuf" or not (abs(labels * 1.0) <= LARGEST_NUMBER).all():
            raise UserError(f"targets must be numbers up to {LARGEST_NUMBER}, with none missing")
    elif labels.size > count:
        if labels.dtype.kind not in "biuf" or set(np.unique(labels)) - {1} not in (
            {0},
            {-1},
            set(),
        ):
            raise UserError(
                "one-hot and multi-label rows must hold only 0 and 1, or only -1 and 1; "
                "use task=regress for numbers"
            )
    elif labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise UserError(
            "labels must be whole numbers or text, not continuous or missing; "
            "use task=regress for numbers"
        )
    elif labels.dtype == object and not all(isinstance(n, str | int) for n in labels.ravel()):
        raise UserError("labels must be whole numbers or text, and none may be missing")


def with_names(source: Source, names: Mapping[str, str] | Sequence[str]) -> Source:
    """Renames the classes, which keep their order. Those that get the same name are merged.

    Args:
        source: The data.
        names: A name by label, or one name for each numbered class in ascending order.
    """
    if not isinstance(names, Mapping):
        is_numbered = all(re.fullmatch(r"-?\d+", label) for label in source.classes)
        if not is_numbered or len(names) != len(source.classes):
            raise UserError(
                f"data.names: a list needs one name for each class number, and the labels are "
                f"{some(source.classes, 10)}; name them as {{1:cat,2:dog}}, or make it null"
            )
        names = dict(zip(sorted(source.classes, key=int), names, strict=True))
    if unused := [label for label in names if label not in source.classes]:
        log.warning(f"data.names: no image has the label {some(unused)}")
    renamed = [names.get(label, label) for label in source.classes]
    number = {name: i for i, name in enumerate(dict.fromkeys(renamed))}
    if source.labels.ndim == 1:
        labels = np.array([number[name] for name in renamed], np.int32)[source.labels]
        return replace(source, labels=labels, classes=tuple(number))
    if len(number) < len(renamed):
        raise UserError("data.names: only single labels can be merged; give each its own name")
    return replace(source, classes=tuple(renamed))
