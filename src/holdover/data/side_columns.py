"""The columns of a label table that decide its split: each row's set, and its patient."""

import re
from collections.abc import Hashable, Mapping, Sequence

from holdover.data.cells import text_of, tick_of
from holdover.data.files import some, unpadded
from holdover.data.own_splits import SPLIT_OF
from holdover.data.source import TEST, TRAIN
from holdover.errors import UserError
from holdover.formats.tables import is_missing

Cells = Mapping[str, Sequence[str]]  # each column's cells, by its heading

_SETS = "|".join(SPLIT_OF)
_SET_HEADING = re.compile(r"(data)?(set)?(split|partition)(s|name)?")
_SET_TICKS = re.compile(rf"is({_SETS})(image|set)?")  # as fastai and CUB-200 have them
_IDENTIFIER = r"(id|uid|instanceuid|no|nr|num|number|code)"
_GROUP_HEADING = re.compile(
    rf"(patient|subject|participant|person|donor|slide|lesion|specimen)({_IDENTIFIER}|name)?"
    rf"|(case|study|animal|mouse|video|group){_IDENTIFIER}"
)
_ID_HEADING = re.compile(r"(?i:(^|[\W_])([pu]?id|mrn))$|[a-z](Id|ID|UID)$")
_FEW_GROUPS = 10


def is_side_heading(heading: str) -> bool:
    return any(p.fullmatch(_plain(heading)) for p in (_SET_HEADING, _SET_TICKS, _GROUP_HEADING))


def group_of(cell: str) -> str:
    """Two spellings of one patient are merged, or the patient could end up in two sets."""
    return unpadded(text_of(cell))


def sets_of(heading: str, cells: Sequence[str]) -> list[int | None]:
    """The set that each cell names, or None where it names none."""
    ticked = _SET_TICKS.fullmatch(_plain(heading))
    if not ticked:
        return [SPLIT_OF.get(cell.strip().lower()) for cell in cells]
    split = SPLIT_OF[ticked[1]]
    sets = {True: split, False: TEST if split == TRAIN else TRAIN, None: None}
    return [sets[tick_of(cell or "0")] for cell in cells]


def find_set_column(columns: Cells, where: str) -> str | None:
    """The column that is headed as one of sets, or most of whose cells name one."""

    def names_sets(heading: str, cells: Sequence[str]) -> bool:
        sets = [split for split in sets_of(heading, cells) if split is not None]
        # A column that only ever says `valid` is about something else.
        return len(sets) > len(cells) / 2 and TRAIN in sets

    found = [
        heading
        for heading, cells in columns.items()
        if _SET_HEADING.fullmatch(_plain(heading)) or names_sets(heading, cells)
    ]
    if len(found) > 1:
        raise UserError(
            f"{where}: it is unclear which column gives each image's set; "
            f"set data.split_column to one of {_quoted(found)}"
        )
    return found[0] if found else None


def find_group_column(
    columns: Cells, labels: Sequence[Hashable], where: str, *, numeric: bool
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
