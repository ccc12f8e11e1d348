import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def test_the_notebook_runs_and_shows_what_it_says(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    kinds = [kind for output in outputs for kind in output.get("data", {})]
    assert (kinds.count("image/svg+xml"), kinds.count("text/latex")) == (5, 3)
    assert kinds.count("text/html") == 1
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    printed = "".join(output.get("text", "") for output in outputs)
    xor, deep, mended = map(float, re.findall(r": (\d\.\d{4})\n", printed))
    assert max(xor, mended) < 0.05 < 0.24 < deep
    reports = "".join(output.get("data", {}).get("text/plain", "") for output in outputs)
    assert reports.count("The gradient vanishes") == reports.count("by the rule of sqrt") == 1
    assert "mean over 4 elements where a sum belongs" in printed
    assert reports.count("agrees with finite differences") == 2
