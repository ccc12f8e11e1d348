"""Run a task in an environment of its own, which is set up on first use.

python run.py iris        train on Iris, check the gradients, and draw the graph
python run.py test        run the tests; further arguments go to pytest
python run.py lint        ruff, mypy and import-linter
python run.py package     run the Iris example from a built wheel, and from a git URL
python run.py gallery     draw the pictures of the docs again; needs Chromium
python run.py equations   typeset a network's equations; needs pdflatex
python run.py pytorch     compare layers, losses and optimisers with PyTorch's
python run.py benchmark   time autonn beside PyTorch and JAX
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def call(*command, cwd=ROOT, env=None):
    if status := subprocess.call([str(part) for part in command], cwd=cwd, env=env):
        sys.exit(status)


def python_in(directory):
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(directory, with_pip=True, symlinks=os.name != "nt")
    return python


def environment(extra=None, name=".venv"):
    """A Python with this checkout installed. A stamp saves asking pip again."""
    python, stamp = python_in(ROOT / name), ROOT / name / f"installed-{extra}"
    wanted = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Installing into {name} ...", flush=True)
        call(python, "-m", "pip", "install", "--quiet", "-e", f".[{extra}]" if extra else ".")
        stamp.write_bytes(wanted)
    return python


def iris():
    call(environment(), "examples/iris.py")


def test(*arguments):
    call(environment("test"), "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments)


def lint():
    python = environment("lint")
    call(python, "-m", "ruff", "check", ".")
    call(python, "-m", "ruff", "format", "--check", ".")
    call(python, "-m", "mypy")
    call(shutil.which("lint-imports", path=python.parent))


def package():
    with tempfile.TemporaryDirectory() as scratch:
        outside = Path(shutil.copytree(ROOT / "examples", Path(scratch, "outside")))
        call(environment(), "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, ".")
        sources = {"wheel": next(Path(scratch).glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}
        for name, source in sources.items():
            print(f"From {name}, with an empty PATH:", flush=True)
            python = python_in(Path(scratch, name))
            call(python, "-m", "pip", "install", "--quiet", source, cwd=outside)
            call(python, "iris.py", cwd=outside, env=os.environ | {"PATH": ""})
            for drawn in ("iris.svg", "iris.html"):
                (outside / drawn).unlink()  # fails if it was not drawn


def gallery():
    call(environment(), "docs/gallery/regenerate.py")
    call(environment("test"), "docs/gallery/screenshot.py")


def equations(*arguments):
    call(environment(), "examples/equations.py", *arguments)


def pytorch(*arguments):
    call(environment("benchmark", ".venv-benchmark"), "-m", "tests.nn.against_pytorch", *arguments)


def benchmark(*arguments):
    # Where these are set, they hold NumPy's matrix product to half its speed.
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    env = {name: setting for name, setting in os.environ.items() if name not in unset}
    python = environment("benchmark", ".venv-benchmark")
    call(python, "tests/benchmarks/compare.py", *arguments, env=env)


if __name__ == "__main__":
    tasks = {
        task.__name__: task
        for task in (iris, test, lint, package, gallery, equations, pytorch, benchmark)
    }
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
