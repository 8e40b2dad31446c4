from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from holdover.comparison import compare
from holdover.comparison.curves import pooled
from holdover.comparison.readers.discovery import read_runs
from holdover.errors import UserError

T_1 = 12.706205  # Student's t at 97.5% with one degree of freedom


def test_runs_are_interpolated_onto_one_time_axis(add_run, tmp_path):
    add_run(success_rate=[0, 2, 4], total_time=[0, 1, 2])
    add_run({"seed": 1}, success_rate=[0, 4], total_time=[0, 4])
    points = pooled(read_runs([tmp_path]), "success_rate", "total_time")
    gap = np.array([0, 0.5, 1])
    spread = np.array([np.nan, 0.5, 1])  # Runs that agree give no interval.
    expected = [[0, 1, 2], 3 * gap, (3 - T_1) * spread, (3 + T_1) * spread]
    np.testing.assert_allclose(points.T, expected, rtol=1e-6)


def test_an_unfinished_run_counts_only_as_far_as_it_got(add_run, tmp_path):
    add_run(success_rate=[1, 2, 3])
    add_run({"seed": 1}, {"status": "running"}, success_rate=[3])
    _, mean, low, _ = pooled(read_runs([tmp_path]), "success_rate", "env_steps").T
    assert list(mean) == [2, 2, 3]
    assert list(np.isnan(low)) == [False, True, True]


def test_a_figure_has_a_row_a_value_against_steps_and_time(add_run, tmp_path):
    for name in ("_mine$^$", "td3"):
        add_run({"agent.name": name}, success_rate=[0.1, 0.7], test_accuracy=[None, 0.6])
    comparison = compare(tmp_path, value=["success_rate", "test_accuracy"])
    figure = comparison.plot()
    assert [panel.lines[1].get_xydata().tolist() for panel in figure.axes] == [
        [[100, 0.1], [200, 0.7]],
        [[10, 0.1], [20, 0.7]],
        [[200, 0.6]],
        [[20, 0.6]],
    ]
    assert figure.legends[0].get_texts()[1].get_text() == "agent=td3 (n=1)"
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert [panel.get_xlabel() for panel in comparison.plot("time").axes] == ["wall time (s)"] * 2
    with pytest.raises(UserError, match="did you mean steps"):
        comparison.plot("step")


@pytest.mark.parametrize(("runs", "lines", "bands"), [(2, 3, 0), (3, 1, 1)])
def test_two_runs_are_drawn_themselves_and_more_get_a_band(runs, lines, bands, add_run, tmp_path):
    for seed in range(runs):
        add_run({"seed": seed}, success_rate=[0.1, 0.2 * seed])
    (panel,) = compare(tmp_path, value="success_rate").plot("steps").axes
    assert (len(panel.lines), len(panel.collections)) == (lines, bands)


@pytest.mark.parametrize(
    ("band", "margin"),
    [("ci", 4.302653 * 2 / 3**0.5), ("std", 2), ("sem", 2 / 3**0.5), ("range", 2)],
)
def test_bands(add_run, tmp_path, band, margin):
    for seed, score in enumerate([1, 3, 5]):
        add_run({"seed": seed}, success_rate=[score, score])
    (panel,) = compare(tmp_path).plot("steps", band=band).axes
    heights = panel.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((3 - margin, 3 + margin))


@pytest.mark.parametrize(("band", "lines"), [("runs", 4), ("none", 1)])
def test_curves_without_a_band(add_run, tmp_path, band, lines):
    for seed in range(3):
        add_run({"seed": seed})
    (panel,) = compare(tmp_path).plot("steps", band=band).axes
    assert (len(panel.lines), len(panel.collections)) == (lines, 0)


@pytest.mark.parametrize("blown", [1e3, 1e30, np.inf])
@pytest.mark.parametrize("others", [1, 4])
def test_one_diverged_run_does_not_flatten_the_others(add_run, tmp_path, blown, others):
    for seed in range(others):
        add_run({"seed": seed}, val_loss=[2, 1, 0.5])
    add_run({"seed": 9}, val_loss=[2, 3, float(blown)])
    (panel,) = compare(tmp_path, value="val_loss").plot("steps").axes
    bottom, top = panel.get_ylim()
    assert 0 < bottom < 0.5
    assert 2 < top < 4


def test_a_group_that_is_far_better_stays_in_view(add_group, tmp_path):
    for name, score in [("a", 1), ("b", 2), ("c", 900)]:
        add_group(name, [score] * 3)
    assert compare(tmp_path).plot("steps").axes[0].get_ylim()[1] >= 900


@pytest.mark.parametrize(("values", "scale"), [([1, 1e-3], "log"), ([-1000, -1], "symlog")])
def test_a_logarithmic_axis_loses_no_value(add_run, values, scale):
    (panel,) = compare(add_run(success_rate=values)).plot("steps", log=True).axes
    bottom, top = panel.get_ylim()
    assert panel.get_yscale() == scale
    assert bottom <= min(values) < max(values) <= top


def test_tasks_get_a_panel_each_and_two_over_all(add_run, write, tmp_path):
    for env, scores in [("Ant", [10, 50]), ("Hop", [3, 7])]:
        add_run({"env.id": env}, success_rate=scores)
    scale = write("scale.csv", "env,low,high\nAnt,0,100\nHop,0,10\n")
    panels = compare(tmp_path, per="env.id", scale=scale).plot().axes
    assert [p.get_title() for p in panels] == ["Ant", "Hop", "All tasks", "Performance profile"]
    np.testing.assert_allclose(panels[2].lines[0].get_xydata(), [[100, 0.2], [200, 0.6]])
    thresholds, shares = panels[3].lines[0].get_data()
    np.testing.assert_array_equal(shares, (thresholds < 0.5) / 2 + (thresholds < 0.7) / 2)


def test_control_characters_stay_text_everywhere(add_run, tmp_path):
    for name in ("\x1b[2Ja", "b"):
        add_run({"agent.name": name, "env.id": "\x1b[1mAnt"}, **{"\x1b[0mscore": [1, 2]})
    name = "\x1b[0mscore"
    result = compare(tmp_path, value=name, per="env.id", reach=f"{name}=2", higher=name)
    result.plot().savefig("curves.svg")
    ElementTree.parse("curves.svg")
    texts = [result.text(format) for format in ("table", "md", "latex", "csv")]
    for text in [*texts, Path("curves.svg").read_text(), " ".join(result.notes)]:
        assert "\x1b" not in text
        assert "x1b" in text


def band_heights(panel):
    heights = [path.vertices[:, 1] for band in panel.collections for path in band.get_paths()]
    return np.concatenate([[], *heights])


@pytest.mark.parametrize("band", ["ci", "std", "sem", "range"])
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("blown", [3, 1e9])
def test_no_band_leaves_its_axes(add_run, write, tmp_path, band, log, blown):
    for seed, score in enumerate([0.01, 0.02, 1]):
        times = [1, 2 + 9 * seed, 30]
        add_run({"seed": seed, "env.id": "Ant"}, val_loss=[1, score, 0.5], total_time=times)
        add_run({"seed": seed, "env.id": "Ant", "agent.name": "b"}, val_loss=[2, 1, blown**seed])
        add_run({"seed": seed, "env.id": "Ant", "agent.name": "c"}, val_loss=[2 + seed / 9] * 3)
    scale = write("scale.csv", "env,low,high\nAnt,0,10\n")
    for options in ({}, {"per": "env.id", "scale": scale}):
        result = compare(tmp_path, value="val_loss", lower="val_loss", **options)
        for panel in result.plot(band=band, log=log).axes[:2]:
            (bottom, top), heights = panel.get_ylim(), band_heights(panel)
            assert bottom <= heights.min() < heights.max() <= top


def test_what_qualifies_a_figure_is_in_its_caption_and_not_drawn(add_run, cli, tmp_path):
    add_run(info={"jobs": 2})
    add_run({"seed": 1}, {"status": "running"})
    figure = compare(tmp_path).plot()
    assert figure.caption == (
        "Mean over each group's runs, with a 95% interval. "
        "A group of two shows both runs in place of a band. "
        "Times were taken while other jobs shared the machine. "
        "There are unfinished runs in experiment=fetch_reach."
    )
    assert figure.texts == []
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [
        "experiment=fetch_reach (n=2)"
    ]
    assert figure.caption in cli("compare", tmp_path, "--plot", "curves.svg").err
