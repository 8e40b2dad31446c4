"""Every kind of figure, with names that are too long for it."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from holdover.comparison import compare, plots
from holdover.report.average_precision import match
from holdover.report.curves import draw_curves
from holdover.tasks.classify.outcomes import ClassifierOutcomes
from holdover.tasks.detect.outcomes import BoxOutcomes
from holdover.tasks.diffuse.pictures import scatter
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.regress.outcomes import RegressorOutcomes
from holdover.tasks.segment.outcomes import SegmenterOutcomes

LONG = "Atypical LYMPHOCYTE with_a_WIDE_name_and_no_space_to_break_at $x$ " * 2
COUNT = 30


@pytest.fixture
def cut_labels(monkeypatch):
    """For each figure, the texts that ran off it when it was last drawn."""
    cut, draw_figure, draw_text = {}, Figure.draw, Text.draw

    def beginning(figure, renderer):
        cut[figure] = []
        draw_figure(figure, renderer)

    def noting(text, renderer):
        if text.get_visible() and text.get_text():
            figure = text.get_figure()
            room = figure.bbox.padded(-1)
            if not all(room.contains(*at) for at in text.get_window_extent(renderer).corners()):
                cut[figure].append(text.get_text())
        draw_text(text, renderer)

    monkeypatch.setattr(Figure, "draw", beginning)
    monkeypatch.setattr(Text, "draw", noting)
    return cut.values()


class Photos:
    def take(self, rows):
        return np.random.default_rng(rows).integers(0, 256, (len(rows), 8, 8, 3))


class Segments(SegmenterOutcomes):
    def _true_mask(self, image):
        return np.arange(64).reshape(8, 8) // 32


def outcomes(kind, size):
    rng, names = np.random.default_rng(0), tuple(f"{k} {LONG}" for k in range(size))
    common = {"split": "test", "folds": [None] * COUNT, "places": [(Photos(), 0)] * COUNT}
    common |= {"peak": 255, "names": [f"{LONG}{k}.png" for k in range(COUNT)]}
    labels, values = np.arange(COUNT) % size, rng.normal(size=(COUNT, size))
    if kind == "classify":
        return ClassifierOutcomes(classes=names, labels=labels, logits=values, **common)
    if kind == "regress":
        guesses = 1e5 * (values + rng.normal(size=values.shape))
        return RegressorOutcomes(targets=names, labels=1e5 * values, predicted=guesses, **common)
    if kind == "segment":
        right = rng.integers(1, 9, (COUNT, size))
        counts = {"true": right + 2, "predicted": right + 1, "right": right, "logits": None}
        masks = [lambda: np.eye(8, dtype=int)] * COUNT
        return Segments(classes=names, losses=np.ones(COUNT), masks=masks, **counts, **common)
    truths = np.array([[[label, 0.5, 0.5, 0.2, 0.2]] for label in labels])
    boxes = np.array([[0.5, 0.5, 0.2, 0.2], [0.1, 0.1, 0.1, 0.1]])
    matches = [match(boxes, rng.random((2, size)), truth) for truth in truths]
    return BoxOutcomes(classes=names, matches=matches, truths=truths, **common)


@pytest.mark.filterwarnings("error:constrained_layout not applied")
@pytest.mark.parametrize(
    ("kind", "pictures"), [("classify", 4), ("regress", 2), ("segment", 1), ("detect", 1)]
)
def test_no_label_of_an_evaluation_is_cut(kind, pictures, cut_labels, tmp_path):
    Evaluation.of(outcomes(kind, 3), tmp_path, "test", LONG.replace(" ", "-")).details()
    assert list(cut_labels) == [[]] * pictures


@pytest.mark.filterwarnings("error:constrained_layout not applied")
@pytest.mark.parametrize(("tasks", "groups"), [(0, 2), (1, 12), (2, 3)])
def test_no_label_of_a_comparison_is_cut(tasks, groups, cut_labels):
    plots.save(comparison(tasks, groups).plot("steps"), Path("curves.png"))
    assert list(cut_labels) == [[]]


@pytest.mark.parametrize("size", [1, 2])
def test_no_label_of_sampled_vectors_is_cut(size, cut_labels):
    scale = {"mean": [-1e5] * size, "std": [1e4] * size, "density": np.ones((8,) * size)}
    scatter(np.full((100_000, size), -1e5), {"batch_stats": {"points": scale}})
    assert list(cut_labels) == [[]]


def comparison(tasks, groups):
    rng = np.random.default_rng(0)
    rows = [
        f"{group}{LONG},{task}{LONG},{seed},{step},{group + rng.normal()}"
        for group in range(groups)
        for task in range(tasks or 1)
        for seed in range(3)
        for step in (0, 10**6, 2 * 10**6)
    ]
    Path("runs.csv").write_text("\n".join(["algorithm,env,seed,step,return", *rows]))
    scales = [f"{task}{LONG},0,10" for task in range(tasks)]
    Path("scale.csv").write_text("\n".join(["env,low,high", *scales]))
    options = {"per": "env" if tasks else None, "scale": "scale.csv" if tasks > 1 else None}
    return compare("runs.csv", value="return", rename={"return": LONG}, **options)


@pytest.mark.parametrize("name", ["val_loss", LONG[:45], LONG])
def test_no_letter_of_a_runs_curves_touches_the_edge(name):
    rows = [{"epoch": 1, name: -1.234567e-8}, {"epoch": 10**6, name: -1.234561e-8}]
    draw_curves(rows, [], Path("curves.png"))
    pixels = np.asarray(Image.open("curves.png"))
    assert (pixels[[0, -1]] == 255).all()
    assert (pixels[:, [0, -1]] == 255).all()
