"""The columns of a label table that give each row's set."""

import re
from collections.abc import Mapping, Sequence

from holdover.data.cells import tick_of
from holdover.data.files import some
from holdover.data.groups import is_group_heading
from holdover.data.own_splits import SPLIT_OF
from holdover.data.source import TEST, TRAIN
from holdover.errors import UserError

Cells = Mapping[str, Sequence[str]]  # each column's cells, by its heading

_SETS = "|".join(SPLIT_OF)
_SET_HEADING = re.compile(r"(data)?(set)?(split|partition)(s|name)?")
_SET_TICKS = re.compile(rf"is({_SETS})(image|set)?")  # as fastai and CUB-200 have them


def is_side_heading(heading: str) -> bool:
    names_sets = any(p.fullmatch(_plain(heading)) for p in (_SET_HEADING, _SET_TICKS))
    return names_sets or is_group_heading(heading)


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


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _quoted(headings: Sequence[str]) -> str:
    return some(f"'{heading}'" for heading in headings)
