"""Config files and overrides as users write them."""

from pathlib import Path

import pytest
import yaml

from holdover.config.compose import compose
from holdover.report.summary import typed
from holdover.report.tables import table

RECIPE = "# @package _global_\ndefaults:\n  - digits\n  - _self_\nepochs: 7\n"


def saved(text, encoding="utf-8"):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/a.yaml").write_text(text, encoding)
    return Path("mine").resolve()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("# My idea.\n" + RECIPE, "utf-8"),
        ("---\n" + RECIPE, "utf-8"),
        ("# @author me\n\n" + "# long\n" * 200 + RECIPE, "utf-8"),
        (RECIPE.replace("\n", "\r\n"), "utf-8-sig"),
        ("# café\n" + RECIPE, "cp1252"),
    ],
    ids=["comment", "dashes", "long header", "Notepad", "Windows-1252"],
)
def test_the_package_line_may_stand_anywhere_above_the_first_key(text, encoding):
    config = compose(["experiment=a"], saved(text, encoding))
    assert (config["task"], config["epochs"]) == ("classify", 7)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (RECIPE + "x: &a [*a]", "a.yaml"),
        (RECIPE + "x: " + "[" * 5000 + "]" * 5000, "a.yaml"),
        (RECIPE.replace("digits", "a"), "refers to itself"),
        (RECIPE.partition("\n")[2], "# @package _global_"),
    ],
    ids=["alias", "depth", "defaults", "no package line"],
)
def test_a_file_that_cannot_work_costs_one_line(text, said, cli):
    assert said in cli("train", "-cd", saved(text), "experiment=a").refusal()


@pytest.mark.parametrize("override", ["x=" + "[" * 999 + "]" * 999, "x." * 999 + "x=1"], ids=len)
def test_an_override_has_a_limit_on_its_nesting(override, cli):
    assert "32 levels" in cli("train", override).refusal()


@pytest.mark.parametrize(("experiment", "section"), [("wbc", "data"), ("gym", "env")])
def test_cfg_job_shows_the_keys_that_are_still_to_be_filled_in(experiment, section, cli):
    shown = cli("train", f"experiment={experiment}", "--cfg", "job")
    assert None in yaml.safe_load(shown.out)[section].values()
    assert f"{section}." in shown.err
    assert "typo" in cli("train", f"experiment={experiment}", "typo=1", "--cfg", "job").refusal()


def test_a_control_character_in_a_name_stays_text(cli):
    assert table([("red\x1b[2J\n", 1)], "<>") == "red\\x1b[2J\\n  1"
    assert typed(Path("it's\x1b")) == r"$'it\'s\x1b'"
    assert "no\\x1b[2Jrun" in cli("inspect", "no\x1b[2Jrun").refusal()


def test_a_folder_of_masks_may_be_named_by_a_number():
    data = compose(["experiment=wbc_segment", "data.path=2024", "data.masks=2025"])["data"]
    assert (data["path"], data["masks"]) == ("2024", "2025")
