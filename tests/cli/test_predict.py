"""The predict command knows no task: it prints what a run's `predict_each` yields."""

import json
import sys
from pathlib import Path

import pytest

from holdover.errors import UserError
from holdover.report import tables
from holdover.tasks import Answer
from holdover.tasks.vision.run import in_chunks


class Lengths:
    """Stands for the run of a user's task. It notes what was printed before each answer."""

    def __init__(self):
        self.printed = []

    def predict_each(self, inputs, *, out=None):
        for word in inputs:
            self.printed.append(sys.stdout.getvalue())
            if word == "broken":
                raise UserError("broken cannot be read")
            yield Answer({"word": word, "out": out}, [(word, len(word))], ("word", "letters"))


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr("holdover.api.loading.load", lambda *_, **__: found)
    return (found := Lengths())


def test_json_is_one_list_whose_records_are_printed_as_they_come(run, cli):
    printed = cli("predict", "run", "a", "bcd", "--json", "--out", "masks").out
    records = [{"word": "a", "out": "masks"}, {"word": "bcd", "out": "masks"}]
    assert printed == json.dumps(records) + "\n"
    assert run.printed[1] == json.dumps(records[:1])[:-1]


def test_the_table_has_one_header_and_numbers_on_the_right(run, cli):
    printed = cli("predict", "run", "a", "watermelon").out
    assert printed == "word        letters\na                 1\nwatermelon       10\n"


def test_rows_are_printed_as_they_come_and_columns_never_narrow(run, cli, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_SECONDS", 0)
    lines = cli("predict", "run", "watermelon", "a").out.splitlines()
    assert run.printed[1].splitlines() == lines[:2]
    assert lines[1:] == ["watermelon       10", "a                 1"]


def test_an_error_keeps_the_rows_before_it_and_leaves_no_valid_json(run, cli):
    assert cli("predict", "run", "a", "broken").out.split() == ["word", "letters", "a", "1"]
    with pytest.raises(json.JSONDecodeError):
        json.loads(cli("predict", "run", "a", "broken", "--json").out)


def test_an_option_that_the_task_does_not_take_costs_one_line(run, cli):
    refusal = cli("predict", "run", "a", "--threshold", "0").refusal()
    assert "takes no --threshold; it takes --out" in refusal


def test_images_are_predicted_a_chunk_at_a_time():
    sizes = []
    paths = [Path(name) for name in "abcde"]
    found = in_chunks(lambda chunk: sizes.append(len(chunk)) or map(str, chunk), paths, 2)
    assert (next(found), sizes) == ((Path("a"), "a"), [2])
    assert ([name for _, name in found], sizes) == (list("bcde"), [2, 2, 1])
