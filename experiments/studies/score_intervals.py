"""How often the 95% intervals that `holdover eval` prints hold the truth, and how wide they are.

Each case draws many test sets from a population, and scores them by the code that `eval` runs.
The truth is the score of one very large set. A width of 1 is that of the range in which 95% of the
sets' own scores lie, which only someone who knew the population could give.

.venv/bin/python experiments/studies/score_intervals.py [WORD]  # only the cases with WORD in them
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness.recording import record
from scipy.special import ndtr, ndtri

from holdover.tasks.bootstrap import estimates, interval_of_mean
from holdover.tasks.classify.outcomes import ClassifierOutcomes
from holdover.tasks.classify.scores import ClassScores
from holdover.tasks.regress.outcomes import RegressionScores, RegressorOutcomes
from holdover.tasks.segment.outcomes import SegmenterOutcomes
from holdover.tasks.segment.scores import PixelCounts

TRIALS = 600
LARGE = 100_000  # the images from which the truth is taken
FOLDS = 5
Rng = np.random.Generator
Figures = dict[str, Any]
Trial = Callable[[Rng], tuple[Figures, Figures]]  # one set's results, and the truth


@dataclass(frozen=True)
class Population:
    """A group has `size` images on average, and `alike` of the variance of their luck is shared."""

    size: int = 1
    alike: float = 0.0

    def units(self, rng: Rng, count: int) -> np.ndarray:
        return np.arange(count).repeat(rng.integers(1, 2 * self.size, count))

    def luck(self, rng: Rng, units: np.ndarray, columns: int) -> np.ndarray:
        shared = rng.normal(size=(units[-1] + 1, columns))[units]
        return self.alike**0.5 * shared + (1 - self.alike) ** 0.5 * rng.normal(size=shared.shape)

    def draw(self, rng: Rng, units: np.ndarray) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def scorer(self, *arrays: np.ndarray) -> Any:
        raise NotImplementedError

    def results(self, *arrays: np.ndarray, **common: Any) -> Figures:
        raise NotImplementedError

    def sets_of(self, count: int) -> Trial:
        """Test sets of so many images or groups."""
        rng = np.random.default_rng(1)
        units = self.units(rng, LARGE)[: 4 * LARGE]
        truth = estimates(self.scorer(*self.draw(rng, units)), len(units))

        def trial(rng: Rng) -> tuple[Figures, Figures]:
            units = self.units(rng, count)
            groups = list(map(str, units)) if self.size > 1 else None
            return self.results(*self.draw(rng, units), groups=groups), truth

        return trial


@dataclass(frozen=True, kw_only=True)
class Classes(Population):
    """A group's images have one label. A mistake is as confident as a right answer."""

    shares: Sequence[float] = ()
    recalls: Sequence[float] = ()

    def draw(self, rng: Rng, units: np.ndarray) -> tuple[np.ndarray, ...]:
        count = len(self.shares)
        labels = rng.choice(count, units[-1] + 1, p=self.shares)[units]
        is_right = ndtr(self.luck(rng, units, 1)[:, 0]) < np.array(self.recalls)[labels]
        said = np.where(is_right, labels, (labels + rng.integers(1, count, len(units))) % count)
        logits = rng.random((len(units), count))
        logits[np.arange(len(units)), labels] += rng.random(len(units))
        logits[np.arange(len(units)), said] = 2 + 3 * rng.random(len(units))
        return labels, logits

    def scorer(self, *arrays: np.ndarray) -> Any:
        return ClassScores(*arrays)

    def results(self, *arrays: np.ndarray, **common: Any) -> Figures:
        labels, logits = arrays
        fields = {"classes": names(logits.T), "labels": labels, "logits": logits}
        return ClassifierOutcomes(**fields, **about(labels) | common).results()


@dataclass(frozen=True, kw_only=True)
class Tags(Classes):
    """Multi-label data, in which an image that is hard for one label tends to be so for all."""

    def draw(self, rng: Rng, units: np.ndarray) -> tuple[np.ndarray, ...]:
        labels = rng.random((len(units), len(self.shares))) < self.shares
        luck = (self.luck(rng, units, 1) + self.luck(rng, units, len(self.shares))) / 2**0.5
        return labels, np.where(labels, 1, -1) * (ndtri(self.recalls) + luck)


@dataclass(frozen=True, kw_only=True)
class Numbers(Population):
    errors: str = "normal"

    def draw(self, rng: Rng, units: np.ndarray) -> tuple[np.ndarray, ...]:
        targets, errors = self.luck(rng, units, 1), self.luck(rng, units, 1)
        if self.errors == "Laplace":
            errors = np.sign(errors) * -np.log(2 * ndtr(-abs(errors)))
        if self.errors == "skewed":  # The targets are log-normal, and an error grows with them.
            targets = np.exp(targets / 2)
            errors *= targets / 2
        return targets, targets + 0.4 * errors

    def scorer(self, *arrays: np.ndarray) -> Any:
        return RegressionScores(*arrays)

    def results(self, *arrays: np.ndarray, **common: Any) -> Figures:
        fields = {"targets": ("0",), "labels": arrays[0], "predicted": arrays[1]}
        return RegressorOutcomes(**fields, **about(arrays[0]) | common).results()


@dataclass(frozen=True, kw_only=True)
class Masks(Population):
    """Objects of log-normal size on a background. A share `missed` of them is not found at all."""

    shares: Sequence[float] = ()  # of the images that show each class
    missed: float = 0.0

    def draw(self, rng: Rng, units: np.ndarray) -> tuple[np.ndarray, ...]:
        shape, pixels = (len(units), len(self.shares)), 100_000
        sizes = rng.lognormal(8, 0.7, shape).clip(max=pixels / shape[1] / 2)
        true = sizes * (rng.random(shape) < self.shares)
        luck = self.luck(rng, units, shape[1])
        right = true * ndtr(1.3 + 0.4 * luck) * (ndtr(luck) > self.missed)
        predicted = right + true * rng.exponential(0.08, shape)
        rest = [pixels - a.sum(1) for a in (true, predicted, true + predicted - right)]
        counts = map(np.column_stack, zip(rest, (true, predicted, right), strict=True))
        return *(each.astype(int) for each in counts), np.zeros(len(units))

    def scorer(self, *arrays: np.ndarray) -> Any:
        return PixelCounts(*arrays)

    def results(self, *arrays: np.ndarray, **common: Any) -> Figures:
        fields = vars(PixelCounts(*arrays)) | {"classes": names(arrays[0].T)}
        return SegmenterOutcomes(
            **fields, masks=[], logits=None, **about(arrays[0]) | common
        ).results()


def pooled_folds(count: int, signal: float) -> Trial:
    """Cross-validates the nearer of two class means. The truth is that of the folds' own models."""

    def trial(rng: Rng) -> tuple[Figures, Figures]:
        labels, folds = rng.integers(2, size=count), np.arange(count) % FOLDS
        signs, direction = 2 * labels - 1, np.eye(20)[0] * signal
        features = rng.normal(size=(count, 20)) + np.outer(signs, direction)
        models = np.stack([signs[folds != k] @ features[folds != k] for k in range(FOLDS)])
        models /= np.linalg.norm(models, axis=1, keepdims=True)
        logits = np.outer((features * models[folds]).sum(1), [0, 1])
        gaps = models @ direction
        truth = dict.fromkeys(("accuracy", "balanced_accuracy", "macro_f1"), ndtr(gaps).mean())
        truth["auc"] = ndtr(np.add.outer(gaps, gaps) / 2**0.5).mean()
        return Classes().results(labels, logits, folds=folds.tolist()), truth

    return trial


def episodes(count: int, returns: Callable[[Rng, int], np.ndarray]) -> Trial:
    truth = {"return": returns(np.random.default_rng(1), LARGE).mean()}

    def trial(rng: Rng) -> tuple[Figures, Figures]:
        values = returns(rng, count)
        return {"return": values.mean(), "intervals": {"return": interval_of_mean(values)}}, truth

    return trial


def names(things: np.ndarray) -> tuple[str, ...]:
    return tuple(map(str, range(len(things))))


def about(samples: np.ndarray) -> dict[str, Any]:
    return {"split": "test", "names": names(samples), "folds": [], "places": [], "peak": 1}


def even(classes: int, recall: float, **groups: Any) -> Classes:
    return Classes(shares=[1 / classes] * classes, recalls=[recall] * classes, **groups)


RARE: dict[str, Any] = {"shares": (0.49, 0.49, 0.02), "recalls": (0.9, 0.9, 0.7)}
POPULATIONS: dict[str, tuple[Population, tuple[int, ...]]] = {
    "classes: three, one of 2%": (Classes(**RARE), (100, 500)),
    "classes: two, 80% right": (even(2, 0.8), (20, 100)),
    "classes: two, 98% right": (even(2, 0.98), (30, 200)),
    "classes: two, one of 10%": (Classes(shares=(0.9, 0.1), recalls=(0.97, 0.6)), (50, 200)),
    "classes: ten, 90% right": (even(10, 0.9), (100,)),
    "classes: ten, 30% right": (even(10, 0.3), (200,)),
    "classes: thirty, 60% right": (even(30, 0.6), (700,)),
    "classes: two, in groups": (even(2, 0.85, size=8, alike=0.5), (10, 50)),
    "classes: one of 2%, in groups": (Classes(**RARE, size=4, alike=0.9), (100,)),
    "multi-label": (Tags(shares=(0.5, 0.3, 0.1, 0.05), recalls=(0.9,) * 4), (50, 300)),
    "multi-label, in groups": (
        Tags(shares=(0.5, 0.1), recalls=(0.9,) * 2, size=5, alike=0.5),
        (30,),
    ),
    "numbers: normal": (Numbers(), (30, 100, 1000)),
    "numbers: Laplace": (Numbers(errors="Laplace"), (30, 100)),
    "numbers: skewed": (Numbers(errors="skewed"), (30, 100)),
    "numbers: in groups": (Numbers(size=5, alike=0.5), (30, 100)),
    "masks": (Masks(shares=(1, 1)), (10, 30, 300)),
    "masks: a rare class, often missed": (Masks(shares=(1, 0.1), missed=0.2), (30, 300)),
    "masks: ten classes": (Masks(shares=(0.2,) * 9, missed=0.1), (60, 300)),
    "masks: in groups": (Masks(shares=(1, 0.5), missed=0.05, size=5, alike=0.7), (10, 50)),
}
RETURNS: dict[str, Callable[[Rng, int], np.ndarray]] = {
    "episodes: normal": lambda rng, count: rng.normal(size=count),
    "episodes: exponential": lambda rng, count: rng.exponential(size=count),
    "episodes: one in five fails": lambda rng, count: rng.normal(rng.random(count) > 0.2, 0.05),
}


def cases(word: str = "") -> Iterator[tuple[str, int, Trial]]:
    for name, (population, counts) in POPULATIONS.items():
        if word in name:
            yield from ((name, count, population.sets_of(count)) for count in counts)
    for name, signal in ("pooled folds: no signal", 0), ("pooled folds: some signal", 1):
        if word in name:
            yield from ((name, count, pooled_folds(count, signal)) for count in (50, 200))
    for name, returns in RETURNS.items():
        if word in name:
            yield from ((name, count, episodes(count, returns)) for count in (30, 100))


def intervals_in(results: Figures, truth: Figures) -> Iterator[tuple[str, float, Any, float]]:
    """Each figure's name, value, interval and truth. The last class stands for all the classes."""
    for name in truth.keys() & results.keys():
        yield name, results[name], results["intervals"].get(name), truth[name]
    for kind, parts in ("class", "classes"), ("target", "targets"):
        for last in list(results.get(parts, {}).values())[-1:]:
            for name, interval in last["intervals"].items():
                if f"{kind}_{name}" in truth:
                    yield f"{kind}_{name}", last[name], interval, truth[f"{kind}_{name}"][-1]


def measure(trial: Trial, trials: int = TRIALS) -> dict[str, dict[str, float]]:
    """For each figure: how often it has an interval, how often that covers, and its width."""
    rng, errors, printed = np.random.default_rng(0), defaultdict(list), defaultdict(list)
    for _ in range(trials):
        for name, value, interval, truth in intervals_in(*trial(rng)):
            if interval:
                errors[name].append((value or 0) - truth)
                printed[name].append(np.subtract(interval, truth))
    found = {}
    for name in sorted(printed):
        low, high = np.transpose(printed[name])
        ideal = np.ptp(np.percentile(errors[name], [2.5, 97.5]))
        found[name] = {
            "printed": len(low) / trials,
            "coverage": round(float(np.mean((low <= 0) & (high >= 0))), 3),
            "width": round(float(np.mean(high - low) / ideal), 2),
        }
    return found


def main(word: str = "") -> None:
    rows = []
    for name, count, trial in cases(word):
        found = measure(trial)
        rows.append({"case": name, "units": count, "figures": found})
        print(f"{name}, {count}:", flush=True)
        for figure, own in found.items():
            print(f"  {figure:24}", *(f"{key} {value:<6}" for key, value in own.items()))
    if not word:
        record("score_intervals", {"trials": TRIALS, "cases": rows})


if __name__ == "__main__":
    main(*sys.argv[1:])
