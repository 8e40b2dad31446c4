"""The building blocks of a typed config, and one line for each way to get one wrong."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, Strict
from pydantic_core import ErrorDetails, PydanticCustomError

from holdover.errors import UserError, suggest

_SECTIONS_OF_SOME_TASKS = ("agent", "data", "model", "noise")


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value  # 1e6


Flag = Annotated[bool, Strict()]
Natural = Annotated[int, Strict(), BeforeValidator(_whole), Field(ge=0, lt=2**31)]
Count = Annotated[int, Strict(), BeforeValidator(_whole), Field(ge=1, lt=2**31)]
Real = Annotated[float, Strict(), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Probability = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]


class Section(pydantic.BaseModel):
    """A mapping with known keys.

    Defaults belong in conf/. Give a key one here too only if it is newer than some stored runs,
    and make it the value that those runs behaved as.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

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
        return self.model_dump(mode="json", by_alias=True)

    def settings(self, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """The keyword arguments of the part that this section names."""
        return {key: value for key, value in self if key != "name" and key not in without}


class Own(Section):
    """A part of the user's own: `_target_` names it, and the other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    target: str = Field(alias="_target_")


class Given(Section):
    """What is on record of an object that was passed in from Python."""

    model_config = ConfigDict(extra="allow")
    given: str


def one_of(built_in: Mapping[str, type[Section]], own: type[Own] | None = Own) -> Any:
    """Annotates a section whose schema follows from its `name`, or its `_target_`."""

    def choose(entries: Any) -> Section:
        if not isinstance(entries, Mapping):
            raise ValueError(f"{entries!r} is not one of its options; {suggest(entries, built_in)}")
        if own and "_target_" in entries:
            return own.model_validate({k: v for k, v in entries.items() if k != "name"})
        if "given" in entries:
            return Given.model_validate(entries)
        name = entries.get("name")
        if not (isinstance(name, str) and name in built_in):
            about = {"name": str(name), "hint": suggest(name, built_in)}
            raise PydanticCustomError("no_option", "no option", about)
        for key in entries:
            owners = [other for other, schema in built_in.items() if key in schema.model_fields]
            if owners and name not in owners:
                context = {"key": key, "name": name, "owners": ", ".join(owners)}
                raise PydanticCustomError("foreign_key", "foreign key", context)
        return built_in[name].model_validate(entries)

    return BeforeValidator(choose)


AnySection = SerializeAsAny[Section]
S = TypeVar("S", bound=Section)


def validate(schema: type[S], entries: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(entries)
    except pydantic.ValidationError as error:
        raise UserError(_explain(error.errors()[0], entries)) from error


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
        case "missing" | "string_type" if error["type"] == "missing" or value is None:
            return f"{key} is missing; add {key}=..."
        case "value_error":
            return f"{key}: {context['error']}" if key else str(context["error"])
        case "literal_error":
            options = [o.strip("' ") for o in context["expected"].replace(" or ", ",").split(",")]
            return f"{key}: {value!r} is not an option; {suggest(value, options)}"
        case "model_type" if context["class_name"] == "Own":
            return f"{key}: name your own as {key}._target_=module.name"
        case "model_type":
            return f"{key} is a section, so it cannot be {value!r}; set the keys inside it"
    rule = error["msg"].replace("Input should", "must").replace("tuple", "list")
    return f"{key}: {rule}, not {value!r}"


def dotted_items(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entries.items():
        if isinstance(value, Mapping) and value:
            yield from dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _nearest_key(path: list[str], key: str, known: list[str], entries: Mapping[str, Any]) -> str:
    """A neighbour with a like name, or else a key of that name in another section."""
    like, near = (
        [".".join([*path, name]) for name in difflib.get_close_matches(key, known, 1, cutoff)]
        for cutoff in (0.8, 0.6)
    )
    # Keys in use come first: `lr` means schedule.base_lr sooner than a null agent.actor_lr.
    keys = [name for name, _ in sorted(dotted_items(entries), key=lambda item: item[1] is None)]
    exact = [name for name in keys if name.endswith(f".{key}") or name.replace(".", "_") == key]
    shorter = [name for name in keys if key.endswith(f"_{name.rpartition('.')[2]}")]
    longer = [name for name in keys if name.endswith(f"_{key}")]
    wrong = ".".join([*path, key])
    if candidates := [name for name in (*exact, *like, *shorter, *near, *longer) if name != wrong]:
        return f"did you mean {candidates[0]}?"
    return f"choose from {', '.join(name for name in known if name not in ('name', 'given'))}"
