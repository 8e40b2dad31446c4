"""Which way a logged value is better: as told, as declared or, for other tools, as guessed."""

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

    def higher_is_better(self, name: str) -> bool | None:
        """None for a value of Holdover's runs that has no declared direction."""
        return guess(name) if self._is_guessed(name) else self._known(name)

    def required(self, option: str, name: str) -> bool:
        higher = self.higher_is_better(name)
        if higher is None:
            raise UserError(
                f"{option}: no run says which way {name} is better; "
                f"add --lower {name} or --higher {name}"
            )
        return higher

    def note(self, name: str) -> str | None:
        """A sentence that owns up to a guess."""
        if not self._is_guessed(name):
            return None
        way, other = ("higher", "lower") if guess(name) else ("lower", "higher")
        return f"From its name, {way} {name} is guessed to be better; if not, add --{other} {name}."

    def _is_guessed(self, name: str) -> bool:
        is_foreign = all(run.foreign for run in self.runs if name in run.names)
        return is_foreign and self._known(name) is None

    def _known(self, name: str) -> bool | None:
        if name in self.told:
            return self.told[name]
        declared = {_declared(run, name) for run in self.runs if name in run.names} - {None}
        if len(declared) > 1:
            raise UserError(
                f"the runs disagree on which way {name} is better; "
                f"add --lower {name} or --higher {name}"
            )
        if declared:
            return declared.pop()
        return False if is_time(name) or name in STEP_AXES else None


def guess(name: str) -> bool:
    """Whether higher is likely to be better, by the words in a name such as val_mse or LossQ."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return not _COSTS.search(words)


def _declared(run: RunLog, name: str) -> bool | None:
    # Other tools' columns were translated to the names that Holdover's first runs had.
    return (directions({}) if run.foreign else run.directions).get(name)
