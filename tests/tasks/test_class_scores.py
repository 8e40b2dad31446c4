"""A classifier's scores and their intervals, against scikit-learn and formulas."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics

from holdover.tasks.bootstrap import estimates, intervals
from holdover.tasks.classify.outcomes import ClassifierOutcomes
from holdover.tasks.classify.scores import OVERALL, ClassScores

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=200)
LOGITS = (RNG.normal(size=(200, 3)) + np.eye(3)[LABELS]).round()  # Many probabilities are tied.


def outcomes(labels, logits, **more):
    names, classes = list(map(str, range(len(labels)))), tuple("abcd"[: logits.shape[1]])
    common = {"split": "test", "names": names, "folds": [], "places": [], "peak": 255}
    return ClassifierOutcomes(classes=classes, labels=labels, logits=logits, **common | more)


def test_scores_on_literal_values_where_a_class_is_absent():
    labels, predicted = np.array([0, 0, 0, 1, 2]), np.array([0, 0, 1, 1, 1])
    scored = outcomes(labels, np.log(0.1 + 0.6 * np.eye(4)[predicted]))
    found = scored.results()
    assert {name: found[name] for name in OVERALL} == pytest.approx(
        {
            "loss": -(3 * np.log(0.7) + 2 * np.log(0.1)) / 5,
            "accuracy": 3 / 5,
            "balanced_accuracy": (2 / 3 + 1 + 0) / 3,
            "auc": (5 / 6 + 3 / 4 + 1 / 2) / 3,
            "average_precision": (2 / 3 + 1 / 3 * 3 / 5 + 1 / 3 + 1 / 5) / 3,
            "macro_precision": (1 + 1 / 3 + 0) / 3,
            "macro_recall": (2 / 3 + 1 + 0) / 3,
            "macro_specificity": (1 + 1 / 2 + 1) / 3,
            "macro_f1": (0.8 + 0.5 + 0) / 3,
        }
    )
    assert found["confusion"][:3] == [[2, 1, 0, 0], [0, 1, 0, 0], [0, 1, 0, 0]]
    assert found["mistakes"][0] == {"name": "2", "label": "a", "predicted": "b"}
    assert (found["classes"]["d"]["auc"], "1 of the 4 classes" in found["note"]) == (None, True)
    assert ["d", *"------", "0"] in map(str.split, scored.describe(found).splitlines())


def test_one_class_alone_has_no_auc():
    found = outcomes(np.zeros(200, int), LOGITS).results()
    assert (found["auc"], found["average_precision"]) == (None, None)


def test_a_resample_is_scored_as_scikit_learn_scores_its_images():
    drawn = RNG.integers(200, size=200)
    weights = np.bincount(drawn, minlength=200)[:, None].astype(float)
    found = ClassScores(LABELS, LOGITS)(weights)
    labels, probabilities = LABELS[drawn], softmax(LOGITS[drawn], 1)
    predicted = probabilities.argmax(1)
    expected = {
        "loss": metrics.log_loss(labels, probabilities),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(labels, probabilities),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        "macro_specificity": np.mean(
            [metrics.recall_score(labels != k, predicted != k) for k in range(3)]
        ),
    }
    assert {name: found[name].item() for name in expected} == pytest.approx(expected)


def test_multi_label_scores_are_scikit_learns():
    labels = RNG.random((200, 3)) < expit(LOGITS - 1)
    found, predicted = estimates(ClassScores(labels, LOGITS), 200), LOGITS > 0
    expected = {
        "loss": metrics.log_loss(labels.ravel(), expit(LOGITS).ravel()),
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": np.mean(
            list(map(metrics.balanced_accuracy_score, labels.T, predicted.T))
        ),
        "auc": metrics.roc_auc_score(labels, LOGITS),
        "average_precision": metrics.average_precision_score(labels, LOGITS),
        "macro_precision": metrics.precision_score(labels, predicted, average="macro"),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_interval_of_accuracy_is_binomial_and_copies_in_a_group_do_not_narrow_it():
    accuracy = np.mean(LOGITS.argmax(1) == LABELS)
    expected = np.divide(stats.binom.interval(0.95, 200, accuracy), 200)
    assert intervals(ClassScores(LABELS, LOGITS), 200)["accuracy"] == pytest.approx(
        expected, abs=0.011
    )
    copies, groups = ClassScores(LABELS.repeat(9), LOGITS.repeat(9, 0)), np.arange(200).repeat(9)
    assert intervals(copies, 1800, groups)["accuracy"] == pytest.approx(expected, abs=0.011)
    assert outcomes(LABELS, LOGITS, groups=["one"] * 200).results()["intervals"] == {}
