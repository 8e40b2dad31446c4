"""Finds the patient or slide of each image, in a column of its table or in its path."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from holdover.data.files import composed, some, unpadded
from holdover.data.labels import text_of
from holdover.data.source import Source
from holdover.errors import UserError
from holdover.formats.tables import is_missing

Labels = Sequence[Hashable]

# The patterns read a heading as `_words` writes it, such as patient_id.
_PERSON = "patient|subject|subj|participant|person|donor"
_TISSUE = "specimen|slide|lesion"
_VAGUE = "case|study|animal|mouse|video|group"  # Alone, these may also head a kind or a condition.
_IDENTIFIER = "id|uid|instance_?uid|identifier|idx|index|no|nr|nbr|num|number|code|key|hash|ref"
_PERSON_HEADING = re.compile(
    rf"^(id_)?({_PERSON})s?$|({_PERSON}|(^|_)(pat|pt))_?({_IDENTIFIER}|name)(_|$)|^(pid|mrn)$"
)
_PART_HEADING = re.compile(
    rf"^(id_)?({_TISSUE})(_?name)?$|(^|_)({_TISSUE}|{_VAGUE})_?({_IDENTIFIER})(_|$)"
)
_ID_HEADING = re.compile(r"(^|_)([pu]?id|mrn)$")
_ATTRIBUTE = re.compile(
    r"(^|_)(age|sex|gender|race|ethnicity|weight|height|width|size|area|count|date|time|year|"
    r"location|localization|position|score|stage|grade|diagnosis|description|breed|species|"
    r"(sub)?(type|class|category|label))s?(_|$)"
)
_MANY_GROUPS = 10

# A path's group is the first of these that it numbers, since a patient may have several slides.
_PATH_WORDS = (*_PERSON.split("|"), "sub", "case", *_TISSUE.split("|"))
_IN_PATH = re.compile(
    rf"(?<![a-z])({'|'.join(_PATH_WORDS)})(?:[-_ ]?(?:{_IDENTIFIER}))?(?:[-_ ]([a-z]{{0,2}}))?(\d+)"
)
_PREFIX = re.compile(rf"^({'|'.join(_PATH_WORDS)}|pat|pt|p)?[\W_]*({_IDENTIFIER})?[\W_]*(?=.?\d)")


def group_of(cell: str) -> str:
    """Two spellings of one patient are merged, or the patient could end up in two sets."""
    return unpadded(text_of(cell))


def bare_name(group: str) -> str:
    """What is the same however a data set writes the group: 7 for Patient_007, P7 and 7."""
    return _PREFIX.sub("", group_of(group))


def is_group_heading(heading: str) -> bool:
    words = _words(heading)
    is_named = _PERSON_HEADING.search(words) or _PART_HEADING.search(words)
    return bool(is_named) and not _ATTRIBUTE.search(words)


def find_group_column(
    columns: Mapping[str, Sequence[str]], labels: Labels, where: str, *, numeric: bool
) -> str | None:
    """The column of patients or slides. It stops and asks where a column may or may not be one."""
    groups = {heading: list(map(group_of, cells)) for heading, cells in columns.items()}
    if not numeric:  # A column such as species_id gives the classes in other words.
        groups = {
            heading: cells
            for heading, cells in groups.items()
            if not (_determines(cells, labels) and _determines(labels, cells))
        }
    named = [heading for heading, cells in groups.items() if _are_groups(heading, cells)]
    if len(named) > 1:  # The number of the one study that all rows belong to says nothing.
        named = [heading for heading in named if len(set(groups[heading])) > 1]
    # Where no column is known to hold the patients, any other may.
    has_patients = any(_PERSON_HEADING.search(_words(heading)) for heading in named)
    others = [] if has_patients else [heading for heading in groups if heading not in named]
    rivals = named + [h for h in others if _may_be_groups(h, groups[h], labels)]
    for heading in named:  # A patient's slides stay together if the patient's images do.
        if all(_determines(groups[rival], groups[heading]) for rival in rivals):
            return heading
    if rivals:
        raise UserError(
            f"{where}: rows share values of {some(map(repr, rivals))}; set data.group to the "
            "column of patients or slides, each of which then stays in one set, "
            "or to false if there is none"
        )
    return None


def _are_groups(heading: str, cells: Sequence[str]) -> bool:
    is_vague = re.fullmatch(_VAGUE, _words(heading))
    return len(set(cells)) >= _MANY_GROUPS if is_vague else is_group_heading(heading)


def _may_be_groups(heading: str, cells: Sequence[str], labels: Labels) -> bool:
    """Whether its values repeat, and either its heading hints at groups or they tell the label."""
    rows = [row for row, cell in enumerate(cells) if not is_missing(cell)]
    cells, labels = [cells[row] for row in rows], [labels[row] for row in rows]
    count, words = len(set(cells)), _words(heading)
    if _ATTRIBUTE.search(words) or not 1 < count < len(cells):
        return False
    if _ID_HEADING.search(words):
        return True
    is_measured = any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells)
    if count < _MANY_GROUPS or is_measured:
        return False
    return bool(re.search(_PERSON, words)) or _tells(cells, labels)


def _tells(cells: Sequence[str], labels: Labels) -> bool:
    """Whether rows that share a value share their label far more often than any two rows do."""
    sizes, pairs = Counter(cells), Counter(zip(cells, labels, strict=True))
    agreeing = sum(n * (n - 1) / (sizes[cell] - 1) for (cell, _), n in pairs.items() if n > 1)
    agreement = agreeing / sum(size for size in sizes.values() if size > 1)
    chance = sum(n**2 for n in Counter(labels).values()) / len(labels) ** 2
    error = (chance * (1 - chance) / (len(cells) - len(sizes))) ** 0.5
    # That is a kappa of more than a half, and three standard errors.
    return agreement - chance > max((1 - chance) / 2, 3 * error)


def _determines(causes: Labels, effects: Labels) -> bool:
    return len(set(zip(causes, effects, strict=True))) == len(set(causes))


def _words(heading: str) -> str:
    """The same for Patient ID, patient_id and patientId."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def with_named_groups(source: Source) -> Source:
    """Takes the groups from paths such as patient07_3.png. A path that names none is in none."""
    if source.groups:
        return source
    numbers = list(map(_numbers_in, source.names))
    counts = Counter(word for word, _ in {pair for own in numbers for pair in own.items()})
    classes = {name.casefold() for name in source.classes}  # as in person/person_12.jpg
    words = [w for w in _PATH_WORDS if counts[w] >= (_MANY_GROUPS if w == "case" else 2)]
    words = [word for word in words if word not in classes]
    groups = tuple(next((w + own[w] for w in words if w in own), "") for own in numbers)
    if not any(groups):
        return source
    if source.labels.ndim == 1 and source.objects is None:
        pairs = set(zip(groups, source.labels.tolist(), strict=True))
        if len(pairs) == len(set(groups)) == len(source.classes):
            return source  # The model is to tell these people apart.
    return replace(source, groups=groups)


def _numbers_in(path: str) -> dict[str, str]:
    """Such as {"slide": "3", "patient": "7"} for slide3_patient07.png."""
    found = _IN_PATH.findall(unpadded(path))
    return {word: letters + digits for word, letters, digits in reversed(found)}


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
