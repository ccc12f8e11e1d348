"""Compare autonn with real PyTorch, in float64: python -m tests.nn.against_pytorch [--record]

`--record` also rewrites the files of PyTorch's results that the tests read.
"""

import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

import autonn as an
from tests.nn.cases import (
    CASES,
    OPTIMISERS,
    RESULTS,
    Autonn,
    Case,
    Fixed,
    numbers,
    results,
    ten_steps,
)
from tests.nn.tied import TOKENS, tied_model


class PyTorch:
    layers, functions, optim = torch.nn, torch.nn.functional, torch.optim
    clip_grad_norm = staticmethod(torch.nn.utils.clip_grad_norm_)
    float64, tensor = torch.float64, staticmethod(torch.tensor)

    @staticmethod
    def array(tensor):
        return tensor.detach().numpy()


def random_cases(draw):
    """One case of each kind of layer that has many arguments."""
    size, flag = lambda most=3: draw.randint(1, most), lambda: draw.random() < 0.5
    pair, x = lambda most=3: (size(most), size(most)), lambda *shape: numbers(draw.random(), *shape)
    groups, batch, kernel, width, time, keys = size(), size(), pair(4), size(), size(4), size(4)
    images = np.round(2 * x(batch, groups * size(), 9 + size(4), 9 + size(4)))
    padding = (size() - 1, size() - 1)
    yield Case("Conv2d", images.shape[1], groups * 2, kernel, pair(), padding, pair(), groups).on(
        images
    )
    padding = tuple(draw.randint(0, k // 2) for k in kernel)
    yield Case("MaxPool2d", kernel, pair(4), padding, pair(), ceil_mode=flag()).on(images)
    yield Case("AvgPool2d", kernel, pair(4), padding, flag(), flag()).on(images)
    kind, layers, is_both = draw.choice(["RNN", "GRU", "LSTM"]), size(), flag()
    h, c = (x(layers * (1 + is_both), batch, width) for _ in "hc")
    recurrent = Case(kind, 2, width, layers, bias=flag(), bidirectional=is_both)
    yield recurrent.on(x(batch, time, 2), (h, c) if kind == "LSTM" else h)
    masks = {"key_padding_mask": x(batch, keys) > 0.5, "attn_mask": x(time, keys) > 0.5}
    inputs = (x(batch, length, groups * width) for length in (time, keys, keys))
    attention = Case("MultiheadAttention", groups * width, groups, bias=flag())
    yield attention.on(*inputs, need_weights=False, **masks)
    labels = np.array([0, *(draw.randrange(4) for _ in range(batch))])
    options = {"weight": Fixed(x(4) + 2), "ignore_index": size(), "label_smoothing": draw.random()}
    yield Case("cross_entropy", 30 * x(batch + 1, 4), labels, **options)


def difference(ours, theirs):
    """The largest, relative to the values where those are above 1."""
    if {k: v.shape for k, v in ours.items()} != {k: v.shape for k, v in theirs.items()}:
        return np.inf
    return np.max([np.max(abs(ours[k] - v) / np.maximum(abs(v), 1)) for k, v in theirs.items()])


def round_trip(folder):
    """PyTorch's output, and how far from it a model is after moving to autonn and back."""
    torch.manual_seed(0)
    source, ours, back = tied_model(PyTorch), tied_model(Autonn), tied_model(PyTorch)
    source(torch.tensor(TOKENS))  # which moves the running statistics
    safetensors.torch.save_model(source, folder / "from_pytorch.safetensors")
    an.load(folder / "from_pytorch.safetensors", ours)
    with tempfile.TemporaryDirectory() as other:
        an.save(f"{other}/ours.safetensors", ours)
        back.load_state_dict(safetensors.torch.load_file(f"{other}/ours.safetensors"))
    expected, found = (PyTorch.array(m.eval()(torch.tensor(TOKENS))) for m in (source, back))
    moved = {"there": ours.eval()(TOKENS).numpy(), "back": found}
    return {"output": expected}, difference(moved, dict.fromkeys(moved, expected))


def report(title, limit, differences):
    """Print one row, and return the cases that are past the limit."""
    print(f"{title:32} {len(differences):5} {np.max([*differences.values()]):7.0e} {limit:7.0e}")
    return [f"{name}: {gap:.1e}" for name, gap in differences.items() if not gap <= limit]


def main(record):
    warnings.filterwarnings("ignore", "Using padding='same'")
    print(f"PyTorch {torch.__version__:24} cases   worst   limit")
    theirs = {name: results(PyTorch, case) for name, case in CASES.items()}
    gaps = {name: difference(results(Autonn, case), theirs[name]) for name, case in CASES.items()}
    failures = report("layers and losses", 1e-10, gaps)

    draw, gaps = random.Random(0), {}
    for number, case in enumerate(case for _ in range(100) for case in random_cases(draw)):
        name = f"{number}: {case.name}{case.arguments} {case.options}"
        gaps[name] = difference(results(Autonn, case), results(PyTorch, case))
    failures += report("random arguments", 1e-10, gaps)

    theirs |= {name: ten_steps(PyTorch, *spec) for name, spec in OPTIMISERS.items()}
    gaps = {n: difference(ten_steps(Autonn, *spec), theirs[n]) for n, spec in OPTIMISERS.items()}
    failures += report("optimisers, ten steps", 1e-8, gaps)

    with tempfile.TemporaryDirectory() as folder:
        theirs["checkpoint"], gap = round_trip(RESULTS.parent if record else Path(folder))
    failures += report("checkpoint, both ways", 1e-10, {"tied weights and batch norm": gap})

    if record:
        flat = {f"{n}/{key}": v.copy() for n, found in theirs.items() for key, v in found.items()}
        safetensors.numpy.save_file(flat, RESULTS, {"torch": str(torch.__version__)})
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(record="--record" in sys.argv)
