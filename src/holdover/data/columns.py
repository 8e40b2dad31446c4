"""Finds a label table's header and columns, and refuses where it would have to guess."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from holdover.data.files import EXTENSIONS, some
from holdover.data.groups import find_group_column, is_group_heading
from holdover.data.labels import tick_of
from holdover.data.matching import Index
from holdover.data.own_splits import SPLIT_OF, sets_named
from holdover.data.source import TEST, TRAIN
from holdover.errors import UserError, suggest
from holdover.formats.numbers import is_number
from holdover.formats.tables import Row, Table, name_key

_ID_WORDS = {"id", "image", "img", "file", "filename", "filepath", "path", "name", "photo"}
_LABEL_WORDS = {"label", "labels", "class", "category", "target", "diagnosis"}
_CLASS_WORDS = {"id", "idx", "index", "cls", "y", "type", "kind", "species", "breed", "cat"}
_MOST_SET_NAMES = 20
_SET_HEADING = re.compile(r"(data)?(set)?(split|partition)(s|name)?|train(val)?test(split)?")
_LIKELY_SET_HEADING = re.compile(r"(data|sub)?set(name)?|usage|phase")
_SET_TICKS = re.compile(rf"(is)?({'|'.join(SPLIT_OF)})(image|set)?")  # as in fastai and CUB-200


class Columns(NamedTuple):
    id: int
    labels: tuple[int, ...]
    group: int | None
    split: int | None
    headings: Sequence[str]

    @property
    def values(self) -> tuple[int, ...]:
        return (*self.labels, *(i for i in (self.group, self.split) if i is not None))


def is_heading(cell: str) -> bool:
    return set(_words(cell) or "-") <= _ID_WORDS | _LABEL_WORDS


def heads_classes(heading: str) -> bool:
    """Whether numbers under it are those of classes. Without a header, a heading is a number."""
    words = {word.rstrip("0123456789") for word in _words(heading)}
    return heading.isdigit() or bool(words & (_LABEL_WORDS | _CLASS_WORDS))


def find_columns(
    table: Table,
    index: Index,
    id_column: str | None,
    label_column: str | Sequence[str] | None,
    group: str | Literal[False] | None,
    split_column: str | Literal[False] | None,
    *,
    multilabel: bool | None,
    numeric: bool,
) -> tuple[Columns, list[Row]]:
    """The columns, and the rows below the header. `tables.table` explains the arguments."""
    sheet = table.path
    headings, body = _cut_header(table, index)
    headings = [" ".join(heading.splitlines()) for heading in headings]  # A cell may be wrapped.
    if not body:
        raise UserError(f"data.labels: {sheet} has no rows below its header")

    def named(key: str, name: str | Literal[False] | None) -> int | None:
        return None if name is None or name is False else _named(sheet, headings, key, str(name))

    wanted = [label_column] if isinstance(label_column, str | int) else label_column or []
    labels = [_named(sheet, headings, "label_column", str(name)) for name in wanted]
    id_, grouping = named("id_column", id_column), named("group", group)
    split = named("split_column", split_column)
    labelling = [i for i, heading in enumerate(headings) if _LABEL_WORDS & set(_words(heading))]
    others = [i for i in range(len(headings)) if i not in (*labelling, id_, *labels)]
    others = [i for i in others if any(row.cell(i) for row in body)]
    if id_ is None:
        choices = _id_choices(headings, body, index, others)
        id_ = _only(sheet, headings, "id_column", "names the images", choices)
    if not labels:
        claimed = id_, grouping, split
        unclaimed = [i for i in others if i not in claimed and not _is_row_number(headings[i])]
        plain = [i for i in unclaimed if not _is_side_heading(headings[i])]
        labels = [i for i in labelling if i not in claimed] or plain or unclaimed
        if not _are_classes(labels, body, multilabel):
            hint = ", or to several as [a,b]" * (len(labels) > 1)
            labels = [_only(sheet, headings, "label_column", "holds the labels", labels, hint)]
    if len({id_, *labels}) <= len(labels):
        raise UserError("data.id_column and data.label_column must be different columns")
    if len({headings[i] for i in labels}) < len(labels):
        raise UserError(f"{sheet.name}: two columns of labels have one heading; rename one")

    def free() -> dict[str, list[str]]:
        """The cells of the columns that have no part yet."""
        left = [i for i in range(len(headings)) if i not in (id_, *labels, grouping, split)]
        columns = {headings[i]: [row.cell(i) for row in body] for i in left}
        return {heading: cells for heading, cells in columns.items() if any(cells)}

    if split_column is None:
        split = named("split_column", _set_column(free(), sheet.name, len(labels) > 1))
    if group is None:
        targets = [tuple(row.cell(i) for i in labels) for row in body]
        grouping = named("group", find_group_column(free(), targets, sheet.name, numeric=numeric))
    return Columns(id_, tuple(labels), grouping, split, headings), body


def sets_of(heading: str, cells: Sequence[str]) -> list[int | None]:
    """The set that each cell names, or None where it names none."""
    ticked = _SET_TICKS.fullmatch(name_key(heading))
    if not ticked:
        return list(map(sets_named(set(cells)).get, cells))
    split = SPLIT_OF[ticked[2]]
    sets = {True: split, False: TEST if split == TRAIN else TRAIN, None: None}
    return [sets[tick_of(cell or "0")] for cell in cells]


def _set_column(
    columns: Mapping[str, Sequence[str]], where: str, ticks_classes: bool
) -> str | None:
    """The column that is headed as one of sets, or whose cells name several."""

    def names_sets(heading: str, cells: Sequence[str]) -> bool:
        if _SET_HEADING.fullmatch(name_key(heading)):
            return True
        # Ticks under `valid` say whether the image is sound.
        if name_key(heading) in ("valid", "validimage") or len(set(cells)) > _MOST_SET_NAMES:
            return False
        sets = set(sets_of(heading, cells)) - {None}
        if _LIKELY_SET_HEADING.fullmatch(name_key(heading)):
            return bool(sets) and len(set(cells)) > 1
        return TRAIN in sets and len(sets) > 1

    found = [heading for heading, cells in columns.items() if names_sets(heading, cells)]
    if len(found) > 1:
        raise UserError(
            f"{where}: it is unclear which column gives each image's set; "
            f"set data.split_column to one of {some(map(repr, found))}"
        )
    ticked = _SET_TICKS.fullmatch(name_key(found[0])) if found else None
    if ticked and not (ticked[1] or ticked[3]):
        # A test may be a medical one, and among other columns of ticks a train may be a vehicle.
        ticks = sum(all(tick_of(c or "0") is not None for c in own) for own in columns.values())
        if ticks_classes or ticks > 1 or SPLIT_OF[ticked[2]] != TRAIN:
            raise UserError(
                f"{where}: the ticks under '{found[0]}' may give each image's set; "
                f"set data.split_column={found[0]} if they do, or data.split_column=false"
            )
    return found[0] if found else None


def _is_side_heading(heading: str) -> bool:
    """Whether it heads each row's set or group, and so not its label."""
    ticked = _SET_TICKS.fullmatch(name_key(heading))
    names_sets = _SET_HEADING.fullmatch(name_key(heading)) or (ticked and ticked[1])
    return bool(names_sets) or is_group_heading(heading)


def _are_classes(columns: Sequence[int], body: Sequence[Row], multilabel: bool | None) -> bool:
    """Whether the columns hold only ticks, with exactly one in each row unless `multilabel`."""
    ticks = ([tick_of(row.cell(i) or "0") for i in columns] for row in body)
    return len(columns) > 1 and all(
        None not in own and (multilabel or own.count(True) == 1) for own in ticks
    )


def _cut_header(table: Table, index: Index) -> tuple[Sequence[str], list[Row]]:
    """The headings and the rows below them. Without a header, the headings are 1, 2 and so on.

    The header lies above the first row that names an image.
    """
    rows = [*table.titles, *filter(None, [table.header]), *table.rows]
    widths = Counter(row.width for row in rows if row.filled > 1)
    if not widths:
        raise UserError(
            f"data.labels: {table.path} needs a column of images and one of labels, "
            "separated by commas, semicolons, tabs or spaces"
        )
    usual = widths.most_common(1)[0][0]
    naming = (i for i, row in enumerate(rows) if any(map(index.find, row.cells)))
    first = next((i for i in naming if rows[i].filled > 1), len(rows))
    above = [row for row in rows[:first] if row.filled > 1]
    wide = [row for row in above if row.width >= usual] or above
    header = table.header
    if header not in wide and sum(map(is_heading, table.headings)) < 2:
        # A row whose image is missing must not pass for the header, and so vanish.
        below = {cell for row in rows[first:] for cell in row.cells if cell}
        header = next((row for row in wide if not _is_data(row, below)), None)
    if header:
        headings = header.cells[: header.width]
        body = rows[rows.index(header) + 1 :]
        body = [row for row in body if row.cells[: row.width] != headings]
        # CelebA and R's write.table have no heading over the names.
        is_short = table.delimiter == " " and body and not is_heading(headings[0])
        if is_short and all(row.width == header.width + 1 for row in body):
            headings = ("image", *headings) if all(map(is_number, body[0].cells[1:])) else headings
        return headings, body
    start = rows.index(above[0]) if above else first
    while start and any(map(index.find, rows[start - 1].cells)):  # These rows lack their label.
        start -= 1
    return [str(number + 1) for number in range(usual)], rows[start:]


def _words(heading: str) -> list[str]:
    """A heading's words, which are the same for Image ID, image_id and imageId."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def _is_data(row: Row, below: set[str]) -> bool:
    return any(
        cell in below or cell.isdigit() or cell.lower().endswith(tuple(EXTENSIONS))
        for cell in row.cells
    )


def _named(sheet: Path, headings: Sequence[str], key: str, name: str) -> int:
    found = [i for i, heading in enumerate(headings) if heading == name]
    found = found or [i for i, each in enumerate(headings) if name_key(each) == name_key(name)]
    if not found:
        hint = suggest(name, filter(None, headings))
        raise UserError(f"data.{key}: {sheet.name} has no column '{name}'; {hint}")
    if len(found) > 1:
        raise UserError(f"data.{key}: {sheet.name} has several columns '{name}'; rename one")
    return found[0]


def _id_choices(
    headings: Sequence[str], body: Sequence[Row], index: Index, free: Sequence[int]
) -> list[int]:
    """The columns in which most rows name an image of their own; failing that, by heading."""
    readings: dict[tuple[tuple[str, ...], ...], int] = {}
    for column in free:
        reading = tuple(tuple(index.find(row.cell(column))) for row in body)
        if len(set(reading) - {()}) > len(body) / 2:
            readings.setdefault(reading, column)
    fitting = list(readings.values())
    return (
        [i for i in fitting if not _is_row_number(headings[i])]
        or fitting
        or [i for i in free if set(_words(headings[i]) or "-") <= _ID_WORDS]
    )


def _is_row_number(heading: str) -> bool:
    """Whether it heads the index that pandas and R write, which has no name."""
    return _words(heading)[:1] in ([], ["unnamed"])


def _only(
    sheet: Path,
    headings: Sequence[str],
    key: str,
    role: str,
    choices: Sequence[int],
    hint: str = "",
) -> int:
    if len(choices) == 1:
        return choices[0]
    doubt = "it is unclear which column" if choices else "no column seems to be the one that"
    names = some((f"'{headings[i]}'" for i in choices or range(len(headings))), 20)
    raise UserError(f"{sheet.name}: {doubt} {role}; set data.{key} to one of {names}{hint}")
