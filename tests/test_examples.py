import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autonn as an
from autonn.core.backward import backpropagate
from docs import list_functions
from examples import (
    custom_op,
    gaussian_process,
    iris,
    maximum_likelihood,
    minimize,
    ode_fit,
    xor,
    xor_differences,
)

ROOT = Path(__file__).parent.parent


def test_xor():
    assert np.abs(xor.main() - [0, 1, 1, 0]).max() < 0.1


def test_xor_by_differences_and_by_backward():
    assert max(xor_differences.main()) < 0.001


def test_iris(tmp_path, capsys):
    assert (iris.FEATURES.shape, np.bincount(iris.SPECIES).tolist()) == ((150, 4), [50] * 3)
    assert iris.main(tmp_path / "iris.svg") >= 0.95
    assert capsys.readouterr().out.count(" ok\n") == 6
    assert "matmul" in (tmp_path / "iris.svg").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:numpy.isfortran")  # SciPy calls it, and NumPy 2.6 warns
def test_minimize():
    error, minimum = minimize.main()
    assert error < 1e-11
    np.testing.assert_allclose(minimum, 1, 1e-5)


def test_gaussian_process():
    np.testing.assert_allclose(*gaussian_process.main(), 1e-3)


def test_maximum_likelihood():
    np.testing.assert_allclose(*maximum_likelihood.main(), 1e-5)


def test_ode_fit():
    np.testing.assert_allclose(ode_fit.main(), ode_fit.TRUE_RATES, 1e-4)


def test_custom_op():
    np.testing.assert_allclose(*custom_op.main(), 1e-12)


def test_the_list_of_functions_is_current():
    assert list_functions.PAGE.read_text(encoding="utf-8") == list_functions.updated_page()


def words(output):
    """Printed text, with numbers as numbers. Rounding errors, such as 4e-16, vary by processor."""
    text = re.sub(r"(?<![\d.])\de[-+]\d+", "", output)
    return [float(word) if re.fullmatch(r"-?\d\.\d+e.\d+", word) else word for word in text.split()]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_code_in_the_docs_prints_what_they_show(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/iris.csv").write_bytes((ROOT / "examples/iris.csv").read_bytes())
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for code, shown in re.findall(r"(?s)```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text):
        exec(code, namespace)
        expected = [x if type(x) is str else pytest.approx(x, rel=0.01) for x in words(shown)]
        assert words(capsys.readouterr().out) == expected
    for link in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / link).exists()


def test_the_docs_show_the_real_backward_pass():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    assert inspect.getsource(backpropagate) in page


def test_only_the_engine_touches_a_tensors_fields():
    fields = "|".join(name for name in an.Tensor.__slots__ if name != "__weakref__")
    outside = (path for path in ROOT.glob("autonn/**/*.py") if path.parent.name != "core")
    touched = re.compile(rf"(?<!\bself)(?<!\blib)\.({fields})\b")
    assert [path.name for path in outside if touched.search(path.read_text("utf-8"))] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    modules = (an, an.nn, an.optim, an.testing, an.testing.strategies)
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"`[\w. ]*\b{name}\b", reference)] == []


def test_importing_loads_nothing_heavy():
    code = "import sys, autonn; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"llvmlite", "graphviz", "pygraphviz", "hypothesis", "scipy"} & set(loaded)
