"""A classifier's scores and the intervals of all image tasks, against peers and formulas."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from score_intervals import POPULATIONS, measure, pooled_folds
from sklearn import metrics

from holdover.tasks.bootstrap import estimates, interval_of_mean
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


def clopper_pearson(right, count):
    return list(stats.binomtest(right, count).proportion_ci(method="exact"))


def test_the_interval_of_accuracy_is_exact_and_copies_in_a_group_do_not_narrow_it():
    expected = pytest.approx(clopper_pearson(sum(LOGITS.argmax(1) == LABELS), 200), abs=0.008)
    assert outcomes(LABELS, LOGITS).results()["intervals"]["accuracy"] == expected
    groups = list(map(str, np.arange(200).repeat(9)))
    copies = outcomes(LABELS.repeat(9), LOGITS.repeat(9, 0), groups=groups)
    assert copies.results()["intervals"]["accuracy"] == expected


def test_a_set_without_a_mistake_is_not_taken_for_proof():
    labels = np.array([0] * 18 + [1] * 2)
    found = outcomes(labels, np.eye(2)[labels]).results()
    assert found["intervals"]["accuracy"] == pytest.approx(clopper_pearson(20, 20), abs=0.03)
    for name in "recall", "auc":
        rare = found["classes"]["b"]["intervals"][name]
        assert rare == pytest.approx(clopper_pearson(2, 2), abs=0.05)


def test_pooled_folds_count_for_as_much_as_nadeau_and_bengio_say():
    labels, right = np.arange(900) % 2, np.arange(900) < 720
    logits = np.eye(2)[np.where(right, labels, 1 - labels)]
    found = outcomes(labels, logits, folds=[0, 1, 2, 3, 4] * 180).results()["intervals"]
    assert found["accuracy"] == pytest.approx(clopper_pearson(320, 400), abs=0.005)  # 900 / 2.25


@pytest.mark.parametrize("labels", [LABELS % 2, np.array([0] * 198 + [1, 2])], ids=["none", "one"])
def test_a_mean_over_classes_with_hardly_an_image_has_no_interval(labels):
    found = outcomes(labels, LOGITS).results()
    assert list(found["intervals"]) == ["accuracy"]
    assert "too few for those of balanced_accuracy" in found["note"]


@pytest.mark.parametrize(
    ("case", "count", "figure"),
    [
        ("classes: three, one of 2%", 100, "macro_f1"),
        ("numbers: Laplace", 100, "r2"),
        ("masks: a rare class, often missed", 30, "miou"),
    ],
)
def test_intervals_hold_the_truth_without_being_much_wider_than_they_must(case, count, figure):
    found = measure(POPULATIONS[case][0].sets_of(count), trials=150)[figure]
    assert (found["coverage"] >= 0.93, found["printed"] > 0.7) == (True, True)
    assert found["width"] < 1.5


def test_the_intervals_of_pooled_folds_hold_chance_on_coin_flips():
    assert measure(pooled_folds(50, signal=0), trials=150)["accuracy"]["coverage"] >= 0.93


def test_the_interval_of_a_mean_of_many_values_is_students():
    values = np.random.default_rng(0).normal(size=2000)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval_of_mean(values) == pytest.approx(list(expected), abs=0.006)
    assert interval_of_mean(values[:29]) is interval_of_mean(np.ones(100)) is None
