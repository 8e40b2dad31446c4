"""A folder of images, and a table that gives each one's label."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from holdover.data.columns import Columns, find_columns, heads_classes, is_heading, sets_of
from holdover.data.files import PathLike, each, existing, images_under, refuse, some, with_extension
from holdover.data.groups import group_of
from holdover.data.images import open_image
from holdover.data.labels import (
    Targets,
    are_continuous,
    encode,
    from_ticks,
    lists_among,
    missing_labels,
    read_lists,
    read_numbers,
    read_ticks,
    require_two,
    text_of,
    tick_of,
)
from holdover.data.matching import Index, closest, find_masks
from holdover.data.own_splits import folder_splits, has_lists, names_a_set, own_splits
from holdover.data.source import Source, from_files
from holdover.errors import UserError
from holdover.formats.numbers import is_number
from holdover.formats.tables import Row, Table, is_missing, read_table

log = logging.getLogger(__name__)

_MARKER_ADVICE = (
    "; if one of these is a real name, set data.missing to a list of only the true markers, or []"
)


def table(
    path: PathLike,
    labels: PathLike,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group: str | Literal[False] | None = None,
    extension: str | None = None,
    missing: Collection[str] | None = None,
    multilabel: bool | None = None,
    separator: str | None = None,
    *,
    split_column: str | Literal[False] | None = None,
    numeric: bool = False,
    split_version: int = 2,
) -> Source:
    """A source from a folder of images and a CSV file.

    Args:
        path: The folder.
        labels: The CSV file.
        id_column: The column that names the images. It is found if not given.
        label_column: The column of labels, or several: one for each class or target. It is found
            if not given.
        group: The column of patients or slides, each of which stays in one split. It is found
            if not given, and False says that there is none.
        extension: Chooses among files with the same name.
        missing: The cells that mean no value, besides empty ones. By default, the usual markers.
        multilabel: Whether an image may have any number of classes. By default it may if several
            columns tick none or more than one in some row.
        separator: What divides the labels in a multi-label cell. By default |, ; or a comma.
        split_column: The column that says train, val or test, found or denied as `group` is.
        numeric: Whether the labels are numbers to predict.
        split_version: Version 1 finds no groups and no split by itself.
    """
    root, sheet = existing(path, "data.path"), existing(labels, "data.labels")
    parsed = read_table(sheet, is_heading, key="data.labels")
    images = images_under(root, sheet, (".txt",) if has_lists(root) else ())
    files = with_extension(images, extension)
    index = Index(files)
    multilabel = True if separator else multilabel
    if split_version == 1:
        group, split_column = group or False, split_column or False
    columns, rows = find_columns(
        parsed,
        index,
        id_column,
        label_column,
        group,
        split_column,
        multilabel=multilabel,
        numeric=numeric,
    )
    candidates = [index.find(row.cell(columns.id)) for row in rows]
    masks = find_masks(candidates, files)
    matches = [
        closest(row.cell(columns.id), [name for name in names if name not in masks])
        for row, names in zip(rows, candidates, strict=True)
    ]
    _refuse_ambiguity(sheet, rows, matches, columns)
    markers = _markers(rows, columns, missing)
    if not numeric and _empty_means_no(rows, columns, multilabel):
        markers |= {column: markers[column] - {""} for column in columns.labels}
    row_of, faults = _pair(sheet, rows, matches, columns, markers)
    if faults:
        has_marker = any(
            row.cell(i) in markers[i] - {""} for row in row_of.values() for i in markers
        )
        advice = _MARKER_ADVICE if has_marker and missing is None else ""
        refuse(faults + _broken([files[name] for name in row_of]), advice)
    if unlisted := [name for name in files if name not in row_of and name not in masks]:
        log.warning(f"{sheet.name} has no row for these images, which go unused: {some(unlisted)}")

    # The samples are in the order of their files, so the order of the rows has no effect.
    files = {name: file for name, file in files.items() if name in row_of}
    rows = [row_of[name] for name in files]
    if numeric:
        numbers, classes = read_numbers(parsed, rows, columns.labels), _headings(columns)
    else:
        numbers, classes = _classes(parsed, rows, columns, multilabel, separator)
    groups = None
    if columns.group is not None:
        groups = tuple(group_of(row.cell(columns.group)) for row in rows)
    splits = {}
    if columns.split is not None:
        splits = dict(zip(files, _sets(sheet, rows, columns, columns.split), strict=True))
    elif split_version > 1:
        splits = folder_splits(root, files, classes)
        # A table that is itself called train.txt is no list of a split.
        if sheet.suffix.lower() != ".txt" or not names_a_set(sheet.stem):
            splits = own_splits(root, files, splits, images=[n for n in images if n not in masks])
    origin = f"table {root.resolve()} {sheet.resolve()} {extension}"
    source = from_files(origin, files, numbers, classes, splits=splits, groups=groups)
    source = replace(source, columns=partial(_other_columns, parsed, rows, columns))
    if numbers.ndim == 1 and multilabel is None and len(columns.labels) == 1:
        heading = columns.headings[columns.labels[0]]
        return replace(source, refusal=_why_no_classes(classes, len(rows), heading, sheet))
    return source


def _other_columns(sheet: Table, rows: Sequence[Row], columns: Columns) -> dict[str, np.ndarray]:
    """Numbers as they are, and text numbered in its natural order. What is missing is NaN or -1."""
    found = {}
    for column, heading in enumerate(columns.headings):
        if column == columns.id or column in columns.labels:
            continue
        known = [i for i, row in enumerate(rows) if not is_missing(row.cell(column))]
        cells = [rows[i].cell(column) for i in known]
        if 2 * sum(map(is_number, cells)) < len(cells):
            found[heading] = np.full(len(rows), -1, np.int32)
            found[heading][known] = encode(cells)[0]
            continue
        try:
            numbers = read_numbers(sheet, [rows[i] for i in known], [column])
        except UserError as error:  # The loss may well have no use for this column.
            log.warning(f"batch.columns lacks '{heading}', which is mostly numbers: {error}")
            continue
        found[heading] = np.full(len(rows), np.nan, np.float32)
        found[heading][known] = numbers.ravel()
    return found


def _why_no_classes(labels: Sequence[str], count: int, heading: str, sheet: Path) -> str:
    """Why these labels would train as classes only by mistake, or nothing if they are classes."""
    lists, otherwise = lists_among(labels), "or data.multilabel=false if each is a class"
    if are_continuous(labels, count, may_be_numbered=heads_classes(heading)):
        fault = f"the labels are continuous values ({some(labels, 3)})"
        return f"{sheet.name}: {fault}; use task=regress to predict them, {otherwise}"
    if lists:
        fault = f"cells such as '{lists[0]}' list several labels"
        return f"{sheet.name}: {fault}; set data.multilabel=true, {otherwise}"
    return ""


def _sets(sheet: Path, rows: Sequence[Row], columns: Columns, column: int) -> list[int]:
    heading = columns.headings[column]
    sets = sets_of(heading, [row.cell(column) for row in rows])
    if None in sets:
        row = rows[sets.index(None)]
        raise UserError(
            f"{sheet.name}, line {row.line}: '{heading}' is '{row.cell(column)}', and not train, "
            "val or test; write those, or set data.split_column=false if it gives no split"
        )
    return [split for split in sets if split is not None]


def _classes(
    sheet: Table,
    rows: Sequence[Row],
    columns: Columns,
    multilabel: bool | None,
    separator: str | None,
) -> Targets:
    where, cells = sheet.path.name, [row.cell(columns.labels[0]) for row in rows]
    if len(columns.labels) > 1:
        ticks, ids = read_ticks(sheet, rows, columns.labels), [row.cell(columns.id) for row in rows]
        return from_ticks(ticks, _headings(columns), ids, where, multilabel)
    if multilabel:
        found = read_lists(cells, separator, where)
    else:
        found = Targets(*encode(list(map(text_of, cells))))
    require_two(found.classes, sheet.path, "is data.label_column right?")
    return found


def _headings(columns: Columns) -> tuple[str, ...]:
    return tuple(columns.headings[column] for column in columns.labels)


def _empty_means_no(rows: Sequence[Row], columns: Columns, multilabel: bool | None) -> bool:
    """Whether an empty cell means that no class applies, and not that the label is missing.

    That is so in a column of lists, and in columns of ticks where no cell holds an explicit 0.
    """
    if len(columns.labels) == 1:
        return bool(multilabel)
    return all(tick_of(row.cell(i)) is not False for row in rows for i in columns.labels)


def _refuse_ambiguity(
    sheet: Path, rows: Sequence[Row], matches: Sequence[Sequence[str]], columns: Columns
) -> None:
    unclear = [(row, names) for row, names in zip(rows, matches, strict=True) if len(names) > 1]
    if unclear:
        row, names = unclear[0]
        raise UserError(
            f"{sheet.name}, line {row.line}: '{row.cell(columns.id)}' could be any of "
            f"{some(names)} ({len(unclear)} of {len(rows)} rows are unclear); set data.extension, "
            "point data.path at one folder, or write whole file names in the table"
        )


def _markers(
    rows: Sequence[Row], columns: Columns, missing: Collection[str] | None
) -> dict[int, set[str]]:
    """For the columns of labels and groups, the cells that mean no value."""
    if missing is not None:
        return {column: {"", *map(str, missing)} for column in columns.values}
    markers = {i: {row.cell(i) for row in rows if is_missing(row.cell(i))} for i in columns.values}
    return markers | {i: missing_labels({row.cell(i) for row in rows}) for i in columns.labels}


def _pair(
    sheet: Path,
    rows: Sequence[Row],
    matches: Sequence[Sequence[str]],
    columns: Columns,
    markers: Mapping[int, set[str]],
) -> tuple[dict[str, Row], list[str]]:
    """Each file's row, and what is wrong with the other rows."""
    row_of: dict[str, Row] = {}
    faults = []
    for row, names in zip(rows, matches, strict=True):
        fault = _fault(row, names, columns, markers)
        first = row_of.setdefault(names[0], row) if names else row
        if not fault and any(
            text_of(row.cell(i)) != text_of(first.cell(i)) for i in columns.values
        ):
            fault = f"{names[0]} has another label (or group, or set) on line {first.line}"
        if fault:
            faults.append(f"{sheet.name}, line {row.line}: {fault}")
    return row_of, faults


def _fault(
    row: Row, names: Sequence[str], columns: Columns, markers: Mapping[int, set[str]]
) -> str | None:
    id_ = row.cell(columns.id)
    if row.width > len(columns.headings):
        return f"{row.width} cells under {len(columns.headings)} headings"
    if any("\n" in row.cell(column) for column in (columns.id, *columns.values)):
        return "a cell runs over several lines"
    if not names:
        return f"no image for '{id_}'" if id_ else "no image id"
    for column in columns.values:
        if (cell := row.cell(column)) in markers[column]:
            label = f"'{columns.headings[column]}'" if len(columns.labels) > 1 else "label"
            role = {columns.group: "group", columns.split: "set"}.get(column, label)
            return f"no {role} for '{id_}'" + (f" (it says {cell})" if cell else "")
    return None


def _broken(paths: Sequence[Path]) -> list[str]:
    """The faults of these images, so that one message can list them with the faulty rows."""

    def fault(path: Path) -> str:
        try:
            open_image(path)
        except UserError as error:
            return str(error)
        return ""

    return list(filter(None, each(fault, paths)))
