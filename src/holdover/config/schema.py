"""The building blocks of a typed config, and one line for each way to get one wrong."""

import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, SerializeAsAny, Strict
from pydantic_core import ErrorDetails, PydanticCustomError

from holdover.errors import UserError, suggest
from holdover.trees import flatten

_SECTIONS_OF_SOME_TASKS = ("agent", "data", "model", "noise")


def _whole(value: Any) -> Any:
    """Accepts 1e6 as a whole number, although it is parsed as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Flag = Annotated[bool, Strict()]
Natural = Annotated[int, Strict(), BeforeValidator(_whole), Field(ge=0, lt=2**31)]
Count = Annotated[int, Strict(), BeforeValidator(_whole), Field(ge=1, lt=2**31)]
Real = Annotated[float, Strict(), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Probability = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
# A path is made absolute, so that a run can be resumed from another working folder.
Place = Annotated[
    str, AfterValidator(lambda path: path and str(Path(path).expanduser().absolute()))
]


class MissingKey(UserError):
    """The config is sound as far as it goes, but lacks a value that training needs."""


def words_or_count(*words: str) -> Callable[[Any], Any]:
    """A validator for a key that takes a whole number from 1, or one of `words`."""

    def check(value: Any) -> Any:
        if value in words or (type(value) is int and value > 0):
            return value
        raise ValueError(f"must be {', '.join(words)} or a whole number from 1, not {value!r}")

    return check


class Section(pydantic.BaseModel):
    """A part of a config with known keys, written as the fields of a frozen pydantic model.

    The defaults of built-in keys are in conf/. A field has one only if its key is newer than some
    stored runs, and then it is the value that those runs behaved as.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, entries: Any) -> Any:
        if isinstance(entries, Mapping) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in entries:
                if key not in known:
                    context = {"key": str(key), "known": known, "name": entries.get("name")}
                    raise PydanticCustomError("unknown_key", "unknown key", context)
        return entries

    def plain(self) -> dict[str, Any]:
        """The section as the plain data that config.yaml holds."""
        return self.model_dump(mode="json", by_alias=True)

    def settings(self, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """The keyword arguments of the part that this section names.

        Args:
            without: Keys to leave out, beside `name`.
        """
        return {key: value for key, value in self if key != "name" and key not in without}


AnySection = SerializeAsAny[Section]
S = TypeVar("S", bound=Section)


def validate(schema: type[S], entries: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(entries)
    except pydantic.ValidationError as error:
        faults = sorted(error.errors(), key=_is_missing)
        kind = MissingKey if _is_missing(faults[0]) else UserError
        raise kind(_explain(faults[0], entries)) from error


def _is_missing(error: ErrorDetails) -> bool:
    is_null = error["type"] == "string_type" and error["input"] is None
    cause = error.get("ctx", {}).get("error")
    return error["type"] == "missing" or is_null or isinstance(cause, MissingKey)


def _explain(error: ErrorDetails, entries: Mapping[str, Any]) -> str:
    path, context, value = [str(p) for p in error["loc"]], error.get("ctx", {}), error["input"]
    key = ".".join(path)
    task = f"task={entries.get('task')}"
    match error["type"]:
        case "unknown_key" if not path and context["key"] in _SECTIONS_OF_SOME_TASKS:
            return f"{context['key']} is not a key of {task}; start from a fitting experiment=..."
        case "missing" if key in _SECTIONS_OF_SOME_TASKS:
            return f"{key} is missing, and {task} needs it; add {key}=..."
        case "no_option":
            return f"{key}: {task} has no option {context['name']}; {context['hint']}"
        case "unknown_key":
            owner = f" of {key}={context['name']}" if context["name"] else ""
            hint = _nearest_key(path, context["key"], context["known"], entries)
            return f"{'.'.join([*path, context['key']])} is not a key{owner}; {hint}"
        case "foreign_key":
            return (
                f"{key}.{context['key']} is not a key of {key}={context['name']}; "
                f"leave it out, or set {key} to one that has it: {context['owners']}"
            )
        case "idle_key":
            return f"{context['key']} has no effect {context['reason']}; leave it out"
        case "missing" | "string_type" if _is_missing(error):
            return f"{key} is missing; add {key}=..."
        case "value_error":
            return f"{key}: {context['error']}" if key else str(context["error"])
        case "literal_error":
            options = [o.strip("' ") for o in context["expected"].replace(" or ", ",").split(",")]
            return f"{key}: {value!r} is not an option; {suggest(value, options)}"
        case "model_type" if context["class_name"] == "Part":
            return f"{key}: name your own as {key}._target_=module.name"
        case "model_type":
            return f"{key} is a section, so it cannot be {value!r}; set the keys inside it"
    rule = error["msg"].replace("Input should", "must").replace("tuple", "list")
    return f"{key}: {rule}, not {value!r}"


def _nearest_key(path: list[str], key: str, known: list[str], entries: Mapping[str, Any]) -> str:
    """A neighbour with a like name, or else a key of that name in another section."""
    like, near = (
        [".".join([*path, name]) for name in difflib.get_close_matches(key, known, 1, cutoff)]
        for cutoff in (0.8, 0.6)
    )
    # Keys in use come first: `lr` means schedule.base_lr sooner than a null agent.actor_lr.
    keys = [name for name, _ in sorted(flatten(entries).items(), key=lambda item: item[1] is None)]
    exact = [name for name in keys if name.endswith(f".{key}") or name.replace(".", "_") == key]
    shorter = [name for name in keys if key.endswith(f"_{name.rpartition('.')[2]}")]
    longer = [name for name in keys if name.endswith(f"_{key}")]
    wrong = ".".join([*path, key])
    candidates = [name for name in (*exact, *like, *shorter, *near, *longer) if name != wrong]
    if candidates:
        return f"did you mean {candidates[0]}?"
    return f"choose from {', '.join(name for name in known if name not in ('name', 'given'))}"
