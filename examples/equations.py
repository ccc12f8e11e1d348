"""Typeset a network's forward and backward pass as equations.pdf. It needs `pdflatex` on PATH.

Name another TeX engine as the argument, such as `xelatex`.
"""

import subprocess
import sys
from pathlib import Path

import autonn as an
from autonn import nn

if __name__ == "__main__":
    model = nn.MLP([4, 8, 3], activation="sigmoid", output="sigmoid")
    loss = nn.mse_loss(model(an.randn(150, 4)), an.rand(150, 3))
    Path("equations.tex").write_text(an.explain(loss).latex(document=True), encoding="utf-8")
    engine = sys.argv[1] if len(sys.argv) > 1 else "pdflatex"
    sys.exit(subprocess.call([engine, "-interaction=nonstopmode", "equations.tex"]))
