"""Finds the patient or slide of each image, in a column of its table or in its path."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from holdover.data.files import composed, some, unpadded
from holdover.data.labels import text_of
from holdover.data.source import Source
from holdover.errors import UserError
from holdover.formats.tables import is_missing

_IDENTIFIER = r"(id|uid|instanceuid|no|nr|num|number|code)"
_GROUP_HEADING = re.compile(
    rf"(patient|subject|participant|person|donor|slide|lesion|specimen)({_IDENTIFIER}|name)?"
    rf"|(case|study|animal|mouse|video|group){_IDENTIFIER}"
)
_ID_HEADING = re.compile(r"(?i:(^|[\W_])([pu]?id|mrn))$|[a-z](Id|ID|UID)$")
_FEW_GROUPS = 10

_NAMED_GROUP = re.compile(r"(?i)(?<![a-z])(patient|subject|participant|donor|slide)[-_ ]?(\d+)")


def is_group_heading(heading: str) -> bool:
    return bool(_GROUP_HEADING.fullmatch(_plain(heading)))


def group_of(cell: str) -> str:
    """Two spellings of one patient are merged, or the patient could end up in two sets."""
    return unpadded(text_of(cell))


def find_group_column(
    columns: Mapping[str, Sequence[str]], labels: Sequence[Hashable], where: str, *, numeric: bool
) -> str | None:
    """The column of patients or slides. It stops and asks where a column may or may not be one."""
    groups = {heading: list(map(group_of, cells)) for heading, cells in columns.items()}
    if not numeric:  # A column such as species_id gives the classes in other words.
        groups = {
            heading: cells
            for heading, cells in groups.items()
            if not (_determines(cells, labels) and _determines(labels, cells))
        }
    named = [heading for heading in groups if _GROUP_HEADING.fullmatch(_plain(heading))]
    for heading in named:  # A patient's slides stay together if the patient's images do.
        if all(_determines(groups[other], groups[heading]) for other in named):
            return heading
    doubtful = [h for h in groups if h in named or _may_be_groups(h, groups[h], labels)]
    if doubtful:
        raise UserError(
            f"{where}: rows share values of {_quoted(doubtful)}; set data.group to the column of "
            "patients or slides, each of which then stays in one set, or to false if there is none"
        )
    return None


def _may_be_groups(heading: str, cells: Sequence[str], labels: Sequence[Hashable]) -> bool:
    """Whether its values repeat, and either it is headed as an id or they tell the label."""
    rows = [row for row, cell in enumerate(cells) if not is_missing(cell)]
    cells, labels = [cells[row] for row in rows], [labels[row] for row in rows]
    count = len(set(cells))
    if _ID_HEADING.search(heading):
        return 1 < count < len(cells)
    return _FEW_GROUPS <= count <= len(cells) * 2 / 3 and _determines(cells, labels)


def _determines(causes: Sequence[Hashable], effects: Sequence[Hashable]) -> bool:
    return len(set(zip(causes, effects, strict=True))) == len(set(causes))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _quoted(headings: Sequence[str]) -> str:
    return some(f"'{heading}'" for heading in headings)


def with_named_groups(source: Source) -> Source:
    """Takes the groups from paths such as patient07_3.png, if every path names one."""
    matches = list(filter(None, map(_NAMED_GROUP.search, source.names)))
    groups = tuple(unpadded(match[1] + match[2]) for match in matches)
    if source.groups or len(groups) < len(source) or len(set(groups)) < 2:
        return source
    if source.labels.ndim == 1 and source.objects is None:
        pairs = set(zip(groups, source.labels.tolist(), strict=True))
        if len(pairs) == len(set(groups)) == len(source.classes):
            return source  # The model is to tell these people apart.
    return replace(source, groups=groups)


def groups_of(names: Collection[str], pattern: str | None) -> tuple[str, ...] | None:
    """What the first group of `data.group` finds in each name, or None without a pattern."""
    if not pattern:
        return None
    try:
        regex = re.compile(composed(pattern))
    except re.error as error:
        raise UserError(f"data.group: '{pattern}' is not a regular expression: {error}") from error
    if not regex.groups:
        raise UserError(
            f"data.group: '{pattern}' needs brackets around the part of a file's path "
            r"that names its group, as in (patient\d+)"
        )
    groups = {name: match[1] if (match := regex.search(name)) else "" for name in names}
    if unmatched := [name for name, found in groups.items() if not found]:
        raise UserError(f"data.group: '{pattern}' finds no group in {some(unmatched)}")
    return tuple(groups.values())
