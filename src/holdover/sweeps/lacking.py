"""Which of a sweep's keys a job lacks, because only other swept options have them."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from holdover.config.environment import revealed
from holdover.config.parts import Part
from holdover.errors import UserError, blame
from holdover.sweeps.plan import Job
from holdover.tasks.lookup import spec_of
from holdover.trees import flatten


def lacking_keys(job: Job, keys: list[str]) -> set[str]:
    """Those of `keys` that the job's options would refuse or ignore."""
    unknown = tuple(f"{key}." for key in _unknown_keys(job))
    refused = {key for key in keys if f"{key}.".startswith(unknown)}
    return refused | _ignored_arguments(flatten(job.config), keys)


def _unknown_keys(job: Job) -> list[str]:
    """Keys that the schema refuses, or else those that a part of the user's own does not take."""
    try:
        sections = spec_of(job.config, job.objects).config.model_validate(revealed(job.config))
    except ValidationError as error:
        return [
            ".".join([*map(str, fault["loc"]), fault["ctx"]["key"]])
            for fault in error.errors()
            if fault["type"] in ("unknown_key", "foreign_key", "idle_key")
        ]
    parts = {name: part for name, part in sections if isinstance(part, Part)}
    own = {name: part for name, part in parts.items() if part.label and not part.is_given}
    return [f"{name}.{key}" for name, part in own.items() for key in _unknown_arguments(part)]


def _ignored_arguments(settings: dict[str, Any], keys: list[str]) -> set[str]:
    """Keys beside a null `_target_` of a part within a part, such as an agent's loss."""
    targets = [key for key in keys if key.endswith("._target_") and key.count(".") > 1]
    unused = tuple(key.removesuffix("_target_") for key in targets if settings.get(key) is None)
    return {key for key in keys if key.startswith(unused) and key not in targets}


def _unknown_arguments(part: Part) -> list[str]:
    with suppress(UserError), blame("a part"):  # Building the job says what is wrong with it.
        return sorted(part.unknown_arguments())
    return []
