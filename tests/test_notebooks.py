"""The notebooks, as they are stored and as they run."""

import ast
import json
import re
import runpy
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def check_outputs(notebook):
    """They hold a figure, and no error, warning, absolute path or time."""
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    text = re.sub(r'(base64,|"image/png": ")[\w+/=]+', "", json.dumps(outputs))
    assert re.findall(r"(?<![\w<])/\w+/\S*", text) == []
    assert re.findall(r"\d (?:s|min)\b|ETA|_time", text) == []


@each_notebook
def test_a_stored_notebook_has_run_from_top_to_bottom_and_is_small(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1)), "run `make notebooks`"
    check_outputs(notebook)
    assert path.stat().st_size < 300_000


@each_notebook
def test_a_notebook_uses_only_public_names(path):
    public = set(
        re.findall(r"^holdover[\w.]+", (ROOT / "tests/promises/public.txt").read_text(), re.M)
    )
    code = "\n".join(cell.source for cell in code_cells(nbformat.read(path, as_version=4)))
    used = set(re.findall(r"(?<!from )\bholdover(?:\.\w+)+", code))
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("holdover"):
            used |= {f"{node.module}.{name.name}" for name in node.names}
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))
    assert "holdover.train" in used
    assert used <= public


@pytest.mark.installed
@each_notebook
def test_a_notebook_runs(path):
    executed = runpy.run_path(str(ROOT / "scripts/store_notebooks.py"))["executed"]
    check_outputs(executed(path, briefly=True))
