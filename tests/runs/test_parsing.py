from pathlib import Path

import pytest

from holdover.errors import UserError
from holdover.runs.folder import RunFolder
from holdover.runs.parsing import read_mapping


def chain(first, later, count):
    lines = [f"a{n}: &a{n} {later.replace('*', f'*a{n - 1}')}" for n in range(1, count)]
    return "\n".join([f"a0: &a0 {first}", *lines])


PAST_THE_LIMITS = {
    "cycle": ("x.yaml", "x: &a [*a]", "contains itself"),
    "aliases": ("x.yaml", chain("[1]", "[*, *, *]", 40), "200,000 values"),
    "merges": ("x.yaml", chain("{k: 1}", "{<<: [*, *]}", 40), "200,000 values"),
    "long text": ("x.yaml", chain("x" * 100_000, "[*, *]", 10), "16 MB"),
    "nested aliases": ("x.yaml", chain("[1]", "[*]", 60), "50 levels"),
    "brackets": ("x.yaml", "x: " + "[" * 100_000 + "]" * 100_000, "50 levels"),
    "dashes": ("x.yaml", "- " * 100_000, "50 levels"),
    "deep json": ("x.json", '{"x": ' + "[" * 50 + "]" * 50 + "}", "50 levels"),
    "deeper json": ("x.json", "[" * 100_000, "50 levels"),
    "large": ("x.json", " " * (2**24 + 1), "larger than 16 MB"),
}


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_file_past_a_limit_is_refused_by_that_limit(case):
    name, text, limit = PAST_THE_LIMITS[case]
    Path(name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{limit}"):
        read_mapping(Path(name))


def test_ordinary_aliases_and_fifty_levels_are_read():
    Path("x.yaml").write_text("a: &a {k: 1}\nb: {<<: *a, m: *a}\nc: " + "[" * 49 + "]" * 49)
    assert read_mapping(Path("x.yaml"))["b"] == {"k": 1, "m": {"k": 1}}


def test_no_run_is_made_whose_config_could_not_be_read():
    nested = []
    for _ in range(60):
        nested = [nested]
    with pytest.raises(UserError, match="50 levels"):
        RunFolder(Path("run")).create({"x": nested}, {}, {})
    assert not Path("run").exists()


def test_a_deeply_nested_line_of_the_log_is_passed_over():
    Path("metrics.jsonl").write_text('{"epoch": 1}\n' + "[" * 100_000)
    assert RunFolder(Path()).rows() == [{"epoch": 1}]
