"""What ran: the `code` of run.json, which sets runs apart in `compare` and which `resume` checks.

It holds a digest of Holdover's source and of each file of the user's that the run's parts reach,
and the values that a part named by `_target_` reads. An object's values stand in the config.
"""

import functools
import importlib
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from holdover.config import environment, user_code
from holdover.config.captured import CODE, Reachable
from holdover.config.naming import digest
from holdover.config.objects import Objects
from holdover.config.python_internals import noting_imports
from holdover.config.source import definition_of, files_reached, is_users, is_users_package
from holdover.config.working_state import as_working_state
from holdover.core.compiling import forget_traces
from holdover.errors import UserError
from holdover.runs.folder import RunFolder

HOLDOVER = "holdover"
KNOWINGLY = (
    "; undo the change, or go on knowingly with --changed-code (in Python, changed_code=True)"
)

_NEVER_TRACED = ("callbacks", "data", "metrics")
# The environment tells these about the job, such as its id or where the data lie.
_TOLD_ABOUT_THE_JOB = ("callbacks", "data", "task")
# No score depends on their code. Other data is noticed by its fingerprint.
_FOR_TRAINING = ("loss", "augment", "optimizer", "schedule", "callbacks", "data", "replay", "her")


class LoadedPart(NamedTuple):
    """A part of the user's, with its top section and, unless it is an object, its name."""

    section: str
    target: str | None
    thing: Any
    reachable: Reachable

    @classmethod
    def of(cls, section: str, target: str | None, thing: Any) -> "LoadedPart":
        return cls(section, target, thing, Reachable(thing, is_callback=section == "callbacks"))

    @property
    def modules(self) -> list[str]:
        return [*self.reachable.modules, *filter(None, [self.target])]

    @property
    def record(self) -> str:
        reachable = self.reachable
        return digest([reachable.values, reachable.code, environment.digests(reachable.variables)])


_records_when_traced: WeakKeyDictionary[FunctionType, set[str]] = WeakKeyDictionary()
_imported_when_built: defaultdict[str, set[str]] = defaultdict(set)


def own_parts(config: Mapping[str, Any], objects: Objects) -> list[LoadedPart]:
    """Imports what the config names, so a stored config must have passed the check for trust."""
    parts = [LoadedPart.of(name, None, thing) for name, thing in objects.items()]
    for key, target in user_code.targets(config):
        # A part that cannot be imported is left to the build, which explains why.
        with suppress(Exception):
            if key == "env.id":
                thing: Any = importlib.import_module(target.partition(":")[0])
            else:
                thing = pkgutil.resolve_name(target)
            parts.append(LoadedPart.of(key.partition(".")[0], target, thing))
    return parts + _registered_environment(config)


def code_of(
    parts: Iterable[LoadedPart], config: Mapping[str, Any], imported: Iterable[str] = ()
) -> dict[str, str]:
    """The run's `code`.

    Args:
        parts: The run's own parts.
        config: As it is stored, with `${oc.env:...}` unresolved.
        imported: The modules that `importing` has found.
    """
    code = {HOLDOVER: _own_digest()}
    variables = environment.variables_in({**config, "callbacks": None})
    for part in parts:
        section, target, _, reachable = part
        files = files_reached(part.modules)
        code |= {name: file.digest for name, file in files.items()}
        if section not in _TOLD_ABOUT_THE_JOB:
            variables |= reachable.variables
        if target and reachable.modules:
            code |= {f"{target}.{path}": str(value) for path, value in reachable.values.items()}
        in_files = set().union(*(file.functions for file in files.values()))
        # A notebook has no file, and a file may have been edited since it was imported.
        if target and {definition_of(each).digest for each in reachable.functions} - in_files:
            code[f"{target}.{CODE}"] = reachable.code
    code |= {name: file.digest for name, file in files_reached(imported).items()}
    return code | environment.digests(variables)


@contextmanager
def running(parts: Sequence[LoadedPart]) -> Iterator[None]:
    """A block that calls the parts. It uses no stale trace, and what it changes is no setting."""
    if _have_stale_traces(parts):
        forget_traces(of_jax_too=True)
    callbacks = [Reachable(part.thing) for part in parts if part.section == "callbacks"]
    holders = {key: held for part in parts for key, held in part.reachable.holders.items()}
    with as_working_state(holders, lambda *place: any(each.reaches(*place) for each in callbacks)):
        yield


@contextmanager
def importing(parts: Sequence[LoadedPart], config: Mapping[str, Any]) -> Iterator[list[str]]:
    """Lists the user's modules that the block imports by a computed name, once it has ended."""
    found: list[str] = []
    if not any(part.reachable.functions for part in parts):
        yield found
        return
    # A second seed may reuse a trace, and then does not repeat the imports that were made in it.
    choice = [(part.target, part.record, config.get(part.section)) for part in parts]
    names = _imported_when_built[digest(choice)]
    with noting_imports(names):
        yield found
    known = files_reached(module for part in parts for module in part.modules).keys()
    found += (
        name for name in sorted(filter(is_users, names)) if files_reached([name]).keys() - known
    )


def check_training_code(folder: RunFolder, objects: Objects) -> None:
    """Refuses to go on with other code of the user's than the run last trained with."""
    config, info = folder.config(), _latest(folder)
    now = code_of(own_parts(config, objects), config, _imported(folder))
    _refuse(changes(info.get("code", {}), now), folder)


def check_scoring_code(folder: RunFolder, objects: Objects) -> None:
    """Refuses to give the run's weights to other code than that which they were trained in."""
    config, info = _for_scoring(folder.config()), _latest(folder)
    parts = own_parts(config, _for_scoring(objects))
    now = code_of(parts, {}, _imported(folder) if parts else ())
    then = {name: x for name, x in info.get("code", {}).items() if name.endswith((".py", CODE))}
    _refuse([name for name in then if now.get(name, then[name]) != then[name]], folder)


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """What the user has changed, with the files first. A newer Holdover is no such change."""
    names = [name for name in then if name != HOLDOVER and now.get(name, then[name]) != then[name]]
    if then:  # A run from before this record has nothing to compare with.
        on_one_side = sorted(then.keys() ^ now.keys())
        names += [name.removesuffix(f".{CODE}") for name in on_one_side if name.endswith(CODE)]
        names += [name for name in on_one_side if name.startswith("$")]
    return sorted(names, key=lambda name: not name.endswith(".py"))


def _have_stale_traces(parts: Iterable[LoadedPart]) -> bool:
    """Whether a function that has run before is now in a part with another record.

    It stays equal to itself when a value that it reads changes, so JAX would keep its old trace.
    """
    records, tried_by_hand = defaultdict(set), set()
    for part in parts:
        if part.section not in _NEVER_TRACED:
            record = part.record
            for function in part.reachable.functions:
                records[function].add(record)
            tried_by_hand |= set(part.reachable.functions if part.reachable.holds_jitted else ())
    before = dict(_records_when_traced)
    _records_when_traced.update(records)
    has_changed = any(before.get(function, now) != now for function, now in records.items())
    return has_changed or bool(tried_by_hand - before.keys())


def _for_scoring(section: Any) -> Any:
    """A config or its objects, without the parts that only training calls."""
    if isinstance(section, list):
        return [each for each in section if not _is_for_training_only(each)]
    if not isinstance(section, dict):
        return section
    kept = (key for key in section if key not in _FOR_TRAINING and not str(key).endswith("_loss"))
    return {key: _for_scoring(section[key]) for key in kept}


def _is_for_training_only(wrapper: Any) -> bool:
    match wrapper:
        case {"only": "train"} | (_, "train"):
            return True
    return False


def _latest(folder: RunFolder) -> dict[str, Any]:
    info = folder.info()
    return [info, *info.get("resumed_on", [])][-1]


def _imported(folder: RunFolder) -> list[str]:
    """Finding a module runs its package, so a stranger's run may only name one that has run."""
    names = map(str, _latest(folder).get("imported", ()))
    safe = {"", *sys.modules}
    return [name for name in names if folder.trust or name.rpartition(".")[0] in safe]


def _refuse(changed: list[str], folder: RunFolder) -> None:
    if changed:
        raise UserError(f"{changed[0]} has changed since {folder.path} trained with it{KNOWINGLY}")


def _registered_environment(config: Mapping[str, Any]) -> list[LoadedPart]:
    """The class behind an `env.id` that the user's own code has registered with Gymnasium."""
    section, gymnasium = config.get("env"), sys.modules.get("gymnasium")
    name = str(section.get("id")).rpartition(":")[2] if isinstance(section, Mapping) else None
    spec = gymnasium.registry.get(name) if gymnasium else None
    if spec is None:
        return []
    make = spec.entry_point
    if isinstance(make, str) and is_users_package(make.partition(":")[0]):
        with suppress(Exception):
            make = pkgutil.resolve_name(make)
    if not callable(make):
        return []
    return [LoadedPart.of("env", name, functools.partial(make, **spec.kwargs))]


@functools.cache
def _own_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([file.read_bytes().replace(b"\r\n", b"\n") for file in files])
