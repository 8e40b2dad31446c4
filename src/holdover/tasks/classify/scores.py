"""A classifier's scores, as scikit-learn defines them.

They are computed here because importing scikit-learn takes over a second, and because a bootstrap
needs them for many weightings of the images at once. Labels are class numbers [images], or for
multi-label data whether each class applies [images, classes].
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import expit, log_expit, log_softmax, softmax

from holdover.tasks.bootstrap import Weights, mean_of_defined, ratio

OVERALL = (
    *("loss", "accuracy", "balanced_accuracy", "auc", "average_precision"),
    *("macro_precision", "macro_recall", "macro_specificity", "macro_f1"),
)
BY_CLASS = ("precision", "recall", "specificity", "f1", "auc", "average_precision")


def probabilities_of(logits: np.ndarray, *, multilabel: bool) -> np.ndarray:
    return expit(logits) if multilabel else softmax(logits, axis=-1)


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

    def __call__(self, weights: Weights) -> dict[str, np.ndarray]:
        total = weights.sum(0)
        hits, present, said = (members @ weights for members in self._members)
        precision, recall = ratio(hits, said), ratio(hits, present)
        specificity = ratio(total - present - said + hits, total - present)
        f1 = ratio(2 * hits, said + present)
        auc, average_precision = np.stack(list(self._ranking_scores(weights)), axis=1)

        def macro(values: np.ndarray) -> np.ndarray:
            return mean_of_defined(np.where(said + present, np.nan_to_num(values), np.nan))

        balanced = (recall + specificity) / 2 if self._multilabel else recall
        by_class = precision, recall, specificity, f1, auc, average_precision
        return {
            "loss": (self._losses[:, None] * weights).sum(0) / total,
            "accuracy": weights[self.is_right].sum(0) / total,
            "balanced_accuracy": mean_of_defined(balanced),
            "auc": mean_of_defined(auc),
            "average_precision": mean_of_defined(average_precision),
            "macro_precision": macro(precision),
            "macro_recall": macro(recall),
            "macro_specificity": mean_of_defined(np.where(said + present, specificity, np.nan)),
            "macro_f1": macro(f1),
        } | {f"class_{name}": values for name, values in zip(BY_CLASS, by_class, strict=True)}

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

    def _ranking_scores(self, weights: Weights) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each class's area under the ROC curve and average precision, against all the others."""
        ones, starts = np.ones(len(weights)), np.arange(len(weights) + 1)
        for bins, positive in zip(self._bins, self.truth.T, strict=True):
            count = bins[positive].max(initial=-1) + 2
            totals = csc_array((ones, bins + count * positive, starts), (2 * count, len(ones)))
            negatives, positives = np.split(totals @ weights, 2)
            below, level, found = negatives.cumsum(0)[:-1:2], negatives[1::2], positives[1::2]
            all_negatives, all_positives = negatives.sum(0), found.sum(0)
            true = found[::-1].cumsum(0)[::-1]
            precision = ratio(true, true + all_negatives - below)
            yield (
                ratio((found * (below + level / 2)).sum(0), all_positives * all_negatives),
                ratio(np.nansum(found * precision, 0), all_positives * (all_negatives > 0)),
            )
