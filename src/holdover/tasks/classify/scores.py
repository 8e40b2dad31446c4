"""A classifier's scores, as scikit-learn defines them.

They are computed here because importing scikit-learn takes over a second, and because a bootstrap
needs them for many weightings of the images at once. Labels are class numbers [images], or for
multi-label data whether each class applies [images, classes].
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csc_array, csr_array
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

from holdover.tasks.bootstrap import (
    Resamples,
    Scores,
    Weights,
    extremes_of,
    extremes_of_mean,
    extremes_of_ratio,
    mean_of_defined,
    ratio,
)

OVERALL = (
    *("loss", "accuracy", "balanced_accuracy", "auc", "average_precision"),
    *("macro_precision", "macro_recall", "macro_specificity", "macro_f1"),
)
BY_CLASS = ("precision", "recall", "specificity", "f1", "auc", "average_precision")
_CALIBRATION_BINS = 15


def probabilities_of(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    return expit(logits) if multilabel else softmax(logits, axis=-1)


def logits_of_mean(
    logits: Float[np.ndarray, "models images classes"], *, multilabel: bool
) -> np.ndarray:
    """The logits of the models' mean probabilities."""
    if multilabel:
        return logsumexp(log_expit(logits), 0) - logsumexp(log_expit(-logits), 0)
    return logsumexp(log_softmax(logits, -1), 0)


class Calibration(NamedTuple):
    """For equally wide bins of probability: its sum, the right answers, and all answers."""

    said: np.ndarray
    right: np.ndarray
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error (Guo et al. 2017)."""
        return float(abs(self.said - self.right).sum() / self.counts.sum())


class _Added(NamedTuple):
    """One more image for each class, with the highest probability if it gets it, or the lowest."""

    weight: Float[np.ndarray, "classes resamples"]
    has: bool = False
    gets: bool = False


class _Ranking:
    """How one class's images rank among the others, from the weight of each kind in each bin."""

    def __init__(self, negatives: np.ndarray, positives: np.ndarray) -> None:
        below, level = negatives.cumsum(0)[:-1:2], negatives[1::2]
        self._found = positives[1::2]
        self._negatives, self._positives = negatives.sum(0), self._found.sum(0)
        self._wins = (self._found * (below + level / 2)).sum(0)
        self._true = self._found[::-1].cumsum(0)[::-1]
        self._said = (self._true + self._negatives - below).clip(1e-300)

    def scores(self, weight: np.ndarray, has: bool, gets: bool) -> tuple[np.ndarray, np.ndarray]:
        """The area under the ROC curve and the average precision, with an image `_Added`."""
        positives, negatives = self._positives + weight * has, self._negatives + weight * (not has)
        wins = self._wins + weight * (has == gets) * (negatives if has else positives)
        precision = (self._true + weight * has * gets) / (self._said + weight * gets)
        its_own = 1 if gets else positives / (positives + negatives)
        precisions = (self._found * precision).sum(0) + weight * has * its_own
        return ratio(wins, positives * negatives), ratio(precisions, positives * (negatives > 0))


class ClassScores:
    """A `Scorer` of the OVERALL figures, and of each of BY_CLASS as `class_NAME`.

    Macro precision, recall and F1 cover the classes that occur or are predicted, and count 0 / 0
    as 0. The other means cover the classes for which their figure is defined.

    Attributes:
        probabilities, truth, predicted: Each is [images, classes]. The last two are boolean.
    """

    def __init__(self, labels: np.ndarray, logits: np.ndarray) -> None:
        logits, classes = logits.astype(float), np.arange(logits.shape[1])
        self._multilabel = labels.ndim == 2
        self.probabilities = probabilities_of(logits, multilabel=self._multilabel)
        if self._multilabel:
            self.truth, self.predicted = labels.astype(bool), logits > 0
            self._losses = -log_expit(np.where(self.truth, logits, -logits)).mean(1)
        else:
            self.truth = labels[:, None] == classes
            self.predicted = logits.argmax(1)[:, None] == classes
            self._losses = -log_softmax(logits, 1)[self.truth]
        self.is_right = (self.truth == self.predicted).all(1)

    def __call__(self, weights: Weights) -> Scores:
        (by_class,) = self._by_class(weights, [_Added(np.zeros((self.truth.shape[1], 1)))])
        total, occurs = weights.sum(0), ~np.isnan(by_class["f1"])
        means = {
            name: mean_of_defined(
                np.where(occurs, values, np.nan) if name.startswith("macro") else values
            )
            for name, values in self._averaged(by_class).items()
        }
        return {
            "loss": (self._losses[:, None] * weights).sum(0) / total,
            "accuracy": weights[self.is_right].sum(0) / total,
            **means,
            **{f"class_{name}": values for name, values in by_class.items()},
        }

    def extremes(self, resamples: Resamples) -> Scores:
        """The loss has none, since rare large values decide it. Nor has the mean of the average
        precisions, each of which is too high by more than that mean's spread.
        """
        weights, sizes = resamples.weights, resamples.typical_size(self.truth)
        extra = np.outer(sizes, resamples.extra)
        added = [_Added(extra, has, gets) for has in (False, True) for gets in (False, True)]
        as_drawn, *cases = self._by_class(weights, [_Added(0 * extra), *added])
        averaged, units = list(map(self._averaged, cases)), self.truth.sum(0) / sizes
        return {
            "accuracy": extremes_of_ratio(self.is_right, np.ones(len(weights)), resamples),
            **{
                name: extremes_of_mean(values, extremes_of([a[name] for a in averaged]), units)
                for name, values in self._averaged(as_drawn).items()
                if name != "average_precision"
            },
            **{f"class_{name}": extremes_of([case[name] for case in cases]) for name in BY_CLASS},
        }

    def calibration(self) -> Calibration:
        """Of each image's most likely class, or with several labels of every class."""
        answers = np.ones_like(self.truth) if self._multilabel else self.predicted
        said, right = self.probabilities[answers], self.truth[answers]
        totals = (
            np.histogram(said, _CALIBRATION_BINS, (0, 1), weights=w)[0]
            for w in (said, 1.0 * right, None)
        )
        return Calibration(*totals)

    def _by_class(self, weights: Weights, cases: Sequence[_Added]) -> list[Scores]:
        """Each class's figures, once for each of the images that may be added."""
        hits, present, said = (members @ weights for members in self._members)
        ranked = [
            [ranking.scores(weight[k], has, gets) for weight, has, gets in cases]
            for k, ranking in enumerate(self._rankings(weights))
        ]
        aucs, average_precisions = np.transpose(ranked, (2, 1, 0, 3))
        return [
            _of_counts(hits, present, said, weights.sum(0), added)
            | {"auc": auc, "average_precision": average}
            for added, auc, average in zip(cases, aucs, average_precisions, strict=True)
        ]

    def _averaged(self, by_class: Scores) -> Scores:
        """For each mean over the classes, the figures that it is the mean of."""
        recall, specificity = by_class["recall"], by_class["specificity"]
        return {
            "balanced_accuracy": (recall + specificity) / 2 if self._multilabel else recall,
            "auc": by_class["auc"],
            "average_precision": by_class["average_precision"],
            "macro_specificity": specificity,
            **{f"macro_{n}": np.nan_to_num(by_class[n]) for n in ("precision", "recall", "f1")},
        }

    @cached_property
    def _members(self) -> list[csr_array]:
        """For each class, the images that rightly got it, that have it, and that got it."""
        tables = self.truth & self.predicted, self.truth, self.predicted
        return [csr_array(table.T, dtype=float) for table in tables]

    @cached_property
    def _bins(self) -> list[np.ndarray]:
        """For each class, where each image's probability lies among those of the class's images.

        Bin 2j is just below the j-th lowest of those values, and bin 2j + 1 is level with it.
        """
        bins = []
        for scores, positive in zip(self.probabilities.T, self.truth.T, strict=True):
            values = np.unique(scores[positive])
            found = values.searchsorted(scores, "left") + values.searchsorted(scores, "right")
            bins.append(found.astype(np.int32))
        return bins

    def _rankings(self, weights: Weights) -> Iterator[_Ranking]:
        ones, starts = np.ones(len(weights)), np.arange(len(weights) + 1)
        for bins, positive in zip(self._bins, self.truth.T, strict=True):
            count = bins[positive].max(initial=-1) + 2
            totals = csc_array((ones, bins + count * positive, starts), (2 * count, len(ones)))
            yield _Ranking(*np.split(totals @ weights, 2))


def _of_counts(
    hits: np.ndarray, present: np.ndarray, said: np.ndarray, total: np.ndarray, added: _Added
) -> Scores:
    weight, has, gets = added
    hits, present, said = hits + weight * has * gets, present + weight * has, said + weight * gets
    absent = total + weight - present
    return {
        "precision": ratio(hits, said),
        "recall": ratio(hits, present),
        "specificity": ratio(absent - said + hits, absent),
        "f1": ratio(2 * hits, said + present),
    }
