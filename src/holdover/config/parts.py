"""A part of the user's own, which a config names or Python passes in, in place of one of ours."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

from hydra.utils import instantiate
from pydantic import BeforeValidator, ConfigDict, SerializeAsAny, create_model
from pydantic_core import PydanticCustomError

from holdover.config.compose import conf_folder
from holdover.config.objects import Objects, given
from holdover.config.schema import Section
from holdover.config.user_code import references
from holdover.core.modules import wanted_by
from holdover.errors import UserError, blame, suggest


class Part(Section):
    """A section for a part of the user's own, which `Context.part` turns into that part.

    Either `_target_` names the part, and the keys that are no fields are its arguments, or it was
    passed in from Python, and `given` and the other keys describe it.
    """

    model_config = ConfigDict(extra="allow")

    @property
    def label(self) -> str | None:
        """The name of the part, or None if the section names none."""
        written = self.model_dump(by_alias=True)
        return written.get("_target_") or written.get("given")

    @property
    def is_given(self) -> bool:
        """Whether the part was passed in from Python."""
        return self.label is not None and not self.model_dump(by_alias=True).get("_target_")

    def written_arguments(self) -> dict[str, Any]:
        """The keys that are arguments of what `_target_` names."""
        extras = (self.model_extra or {}).items()
        return {name: value for name, value in extras if name not in ("_target_", "_partial_")}

    def unknown_arguments(self) -> set[str]:
        """Those of the written arguments that what `_target_` names does not take."""
        parameters = inspect.signature(pkgutil.resolve_name(str(self.label))).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return set() if takes_any else self.written_arguments().keys() - parameters.keys()

    def resolve(self, key: str, objects: Objects | None = None, **offered: Any) -> Any:
        """The object that was passed in, or else what `_target_` names, with its arguments bound.

        Args:
            key: The section's name in the config. An object has the last part of a dotted one.
            objects: What was passed in from Python.
            offered: Each is bound too, if the target takes it and the section does not set it.
        """
        if self.is_given:
            return given(objects or {}, key.rpartition(".")[2])
        written = self.written_arguments()
        with blame(f"{key}._target_: cannot use {self.label}"):
            target = _imported(str(self.label))
            arguments = instantiate(written, _convert_="all") if written else {}
            signature = inspect.signature(target)
        _check_arguments(signature, arguments, key, str(self.label))
        bound = bind(target, **wanted_by(target, offered) | arguments)
        if isinstance(bound, _Bound) and any(references(written)):
            bound.written = id(bound)  # An argument that is an object is made anew, and may differ.
        return bound

    def instantiate(self, key: str, objects: Objects | None = None) -> Any:
        """Like `resolve`, but a class that `_target_` names is made into an instance.

        Args:
            key: The section's name in the config.
            objects: What was passed in from Python.
        """
        found = self.resolve(key, objects)
        if self.is_given or not inspect.isclass(getattr(found, "func", found)):
            return found
        with blame(f"{key}._target_: {self.label}"):
            return found()


P = TypeVar("P", bound=Part)


def named(part: P) -> P:
    """A validator for a section that must stand for a part."""
    if not part.label:
        raise ValueError("name your own as {_target_: module.name}")
    return part


def optional_part(entries: Any) -> Part | None:
    """A `_target_` of null is the built-in part, so that one sweep can hold both."""
    if entries is None or (isinstance(entries, Mapping) and entries.get("_target_", "") is None):
        return None
    return named(Part.model_validate(entries))


OptionalPart = Annotated[SerializeAsAny[Part] | None, BeforeValidator(optional_part)]


def one_of(built_in: Mapping[str, type[Section]], own: type[Part] | None = Part) -> Any:
    """Annotates a section whose schema follows from its `name`, or its `_target_`."""

    def choose(entries: Any) -> Section:
        if not isinstance(entries, Mapping):
            raise ValueError(f"{entries!r} is not one of its options; {suggest(entries, built_in)}")
        if own and entries.get("_target_") is not None:
            return own.model_validate({k: v for k, v in entries.items() if k != "name"})
        if own and "given" in entries:
            return own.model_validate(entries)
        entries = {key: value for key, value in entries.items() if key != "_target_" or value}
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


def or_own(plain: type[Section]) -> Any:
    """Annotates a section whose built-in part gives way to a `_target_` or to an object.

    The section is then a `Part` as well, and its fields still apply. A `_target_` of null is the
    built-in part without the other's arguments, so that one sweep can hold both.
    """
    own = create_model(f"Own{plain.__name__}", __base__=(plain, Part))

    def choose(entries: Any) -> Section:
        if not (isinstance(entries, Mapping) and entries.keys() & {"_target_", "given"}):
            return plain.model_validate(entries)
        if entries.get("_target_") or "given" in entries:
            return own.model_validate(entries)
        return plain.model_validate({k: v for k, v in entries.items() if k in plain.model_fields})

    return BeforeValidator(choose)


class _Bound(partial):
    """A partial that compares by its arguments, so that a sweep's seeds share compiled code."""

    written: object

    def __hash__(self) -> int:
        return hash((id(self.func), self.written))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Bound):
            return False
        return (self.func, self.written) == (other.func, other.written)


def bind(target: Callable[..., Any], /, **arguments: Any) -> Callable[..., Any]:
    if not arguments:
        return target
    bound = _Bound(target, **arguments)
    bound.written = id(bound) if isinstance(target, partial) else repr(arguments)
    return bound


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        if error.name == re.split("[.:]", name)[0]:
            error.msg += "; if it is yours, add --config-dir FOLDER"
        raise


def _check_arguments(
    signature: inspect.Signature, arguments: Mapping[str, Any], key: str, label: str
) -> None:
    try:
        signature.bind_partial(**arguments)
    except TypeError as error:
        # Hydra merges `_target_` into the option that the experiment chose, with all of its keys.
        advice = f"; if that key is a built-in {key}'s, add '~{key}' to drop all of those"
        is_group = (conf_folder() / key).is_dir()
        raise UserError(f"{key}._target_: {label} {error}{advice * is_group}") from error
