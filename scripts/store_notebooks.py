"""Runs the notebooks, and stores each with its outputs: `make notebooks`.

python scripts/store_notebooks.py notebooks/cells.ipynb    # only this one
"""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def with_joined_lines(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Joins printed lines that follow one another, as Jupyter does."""
    joined: list[nbformat.NotebookNode] = []
    for output in outputs:
        if joined and "name" in output and output.name == joined[-1].get("name"):
            joined[-1].text += output.text
        elif output.get("data", {}).get("text/plain") != "":  # A finished sweep's bar is empty.
            joined.append(output)
    return joined


def executed(path: Path, *, briefly: bool = False) -> nbformat.NotebookNode:
    """Runs in an empty folder. With `briefly`, a cell's `in_tests` metadata replaces its code."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells if briefly else ():
        cell.source = cell.metadata.get("in_tests", cell.source)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, record_timing=False)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = with_joined_lines(cell.outputs)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


if __name__ == "__main__":
    for file in list(map(Path, sys.argv[1:])) or NOTEBOOKS:
        nbformat.write(executed(file), file)
        print(f"{file.name}: {file.stat().st_size // 1000} kB")
