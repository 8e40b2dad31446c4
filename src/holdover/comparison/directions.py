"""Which way a logged value is better: as the user says, as its runs declare, or else by a guess."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from holdover.comparison.run_log import STEP_AXES, RunLog
from holdover.errors import UserError
from holdover.runs.metrics import directions, is_time

_COSTS = re.compile(
    r"loss|error|cross_?entropy|(?<![a-z])(?:err|r?mse|r?msle|s?mape|mae|nll|bce|ce|l1|l2|ppl"
    r"|perplexity|bpd|fid|kid|fvd|frechet|lpips|wer|cer|ece|brier|kl|divergence|dist|distance"
    r"|regret|costs?|penalty|violations?|time|seconds|duration|latency|memory)(?![a-z])"
)


@dataclass(frozen=True)
class Directions:
    runs: list[RunLog]
    told: Mapping[str, bool]  # by --lower and --higher

    def higher_is_better(self, name: str) -> bool:
        known = self._known(name)
        return guess(name) if known is None else known

    def note(self, name: str) -> str | None:
        """A sentence that owns up to a guess."""
        if self._known(name) is not None:
            return None
        way, other = ("higher", "lower") if guess(name) else ("lower", "higher")
        return f"From its name, {way} {name} is guessed to be better; if not, add --{other} {name}."

    def _known(self, name: str) -> bool | None:
        if name in self.told:
            return self.told[name]
        declared = {way for run in self.runs if (way := _declared(run, name)) is not None}
        if len(declared) > 1:
            raise UserError(
                f"the runs disagree on which way {name} is better; "
                f"add --lower {name} or --higher {name}"
            )
        if declared:
            return declared.pop()
        return False if is_time(name) else None


def guess(name: str) -> bool:
    """Whether higher is likely to be better, by the words in a name such as val_mse or LossQ."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return name not in STEP_AXES and not _COSTS.search(words)


def _declared(run: RunLog, name: str) -> bool | None:
    if name not in run.names:
        return None
    # Other tools' columns were translated to the names that Holdover's first runs had.
    declared = directions({}) if run.foreign else run.directions
    if name in run.evaluated:
        name = name.partition("/")[2]
        return declared.get(name, declared.get(f"val_{name}"))
    return declared.get(name)
