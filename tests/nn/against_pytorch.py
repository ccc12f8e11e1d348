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

    @staticmethod
    def double(layer):
        return layer.double()


class Draw(random.Random):
    def size(self, most=3):
        return self.randint(1, most)

    def sizes(self, rank, most=3):
        return tuple(self.size(most) for _ in range(rank))

    def flag(self):
        return self.random() < 0.5

    def x(self, *shape):
        return numbers(self.random(), *shape)


def window_cases(draw):
    groups, batch, rank, deep = draw.size(), draw.size(14), draw.size(2), draw.size(3)
    channels = groups * draw.size(2)

    def images(rank, least=10):
        lengths = (least - 1 + size for size in draw.sizes(rank, 4))
        return np.round(2 * draw.x(batch if rank < 3 else 2, channels, *lengths))

    steps = draw.sizes(deep), tuple(n - 1 for n in draw.sizes(deep)), draw.sizes(deep, 2)
    mode = draw.choice(["zeros", "reflect", "replicate", "circular"])
    options = draw.sizes(deep, 4), *steps, groups, draw.flag(), mode
    yield Case(f"Conv{deep}d", channels, 2 * groups, *options).on(images(deep, 7))
    kernel, stride, dilation = draw.sizes(rank, 4), draw.sizes(rank), draw.sizes(rank)
    padding = tuple(draw.randint(0, k // 2) for k in kernel)
    extra = tuple(draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    options = kernel, stride, padding, extra, groups, draw.flag(), dilation
    yield Case(f"ConvTranspose{rank}d", channels, 2 * groups, *options).on(images(rank, 3))
    options = kernel, draw.sizes(rank, 4), padding
    yield Case(f"MaxPool{rank}d", *options, dilation, ceil_mode=draw.flag()).on(images(rank))
    yield Case(f"AvgPool{rank}d", *options, draw.flag(), draw.flag()).on(images(rank))
    yield Case(f"AdaptiveAvgPool{rank}d", draw.sizes(rank, 9)).on(images(rank, draw.size(9)))
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][deep - 1]
    mode = draw.choice(["nearest", "nearest-exact", "area", *smooth, *smooth])
    factors = tuple(draw.choice([0.5, 0.7, 1.0, 1.1, 1.5, 2.0, 2.3, 3.0]) for _ in range(deep))
    size, factors = (draw.sizes(deep, 13), None) if draw.flag() else (None, factors)
    # Except on images, PyTorch's nearest pixels can disagree with its own gradient of them.
    recomputes = bool(factors) and (draw.flag() or (mode == "nearest" and deep != 2))
    options = mode, draw.flag() if mode in smooth else None, recomputes
    yield Case("Upsample", size, factors, *options).on(images(deep, 1 + draw.size(4)))
    mode = draw.choice(["constant", "reflect", "replicate", "circular"])
    yield Case("pad", images(deep, 5), [draw.randint(-1, 3) for _ in range(2 * deep)], mode)


def norm_cases(draw):
    groups, batch, rank, eps = draw.size(), 1 + draw.size(), draw.size(2), draw.random() / 10
    x = 5 * draw.x(batch, groups * draw.size(), *(1 + size for size in draw.sizes(rank)))
    yield Case("GroupNorm", groups, x.shape[1], eps, draw.flag(), bias=draw.flag()).on(x)
    yield Case("LayerNorm", x.shape[-rank:], eps, draw.flag(), draw.flag()).on(x)
    yield Case("RMSNorm", x.shape[-rank:], draw.choice([None, eps]), draw.flag()).on(x)
    for kind in ("Batch", "Instance"):
        options = eps, draw.choice([None, draw.random()]), draw.flag(), draw.flag()
        layer = Case(f"{kind}Norm{rank}d", x.shape[1], *options, bias=draw.flag())
        yield layer.on(x, training=draw.flag())
    axis = draw.randrange(-x.ndim, x.ndim)
    yield Case("normalize", x, draw.choice([1.0, 2.0, 2.5, np.inf]), axis)
    yield Case("cosine_similarity", x, draw.x(*x.shape[1:]), axis)
    yield Case("PReLU", draw.choice([1, x.shape[1]])).on(np.round(x))
    yield Case("Softplus", 3 * draw.random() + 0.1, draw.choice([20.0, 2.0])).on(10 * x)


def sequence_cases(draw):
    heads, batch, width, time, keys = draw.size(), draw.size(), 1 + draw.size(), *draw.sizes(2, 4)
    layout = {"batch_first": draw.flag()}

    def sequence(length, features=heads * width):
        return draw.x(*((batch, length) if layout["batch_first"] else (length, batch)), features)

    def mask(rows, columns):
        return (draw.x(rows, columns) > 0.5) & (np.arange(columns) > 0)

    kind, layers, is_both = draw.choice(["RNN", "GRU", "LSTM"]), draw.size(), draw.flag()
    h, c = (draw.x(layers * (1 + is_both), batch, width) for _ in "hc")
    recurrent = Case(kind, 2, width, layers, bias=draw.flag(), bidirectional=is_both, **layout)
    yield recurrent.on(sequence(time, 2), (h, c) if kind == "LSTM" else h)
    cell = Case(f"{kind}Cell", 2, width, draw.flag())
    yield cell.on(draw.x(batch, 2), (h[0], c[0]) if kind == "LSTM" else h[0])
    masks = {"key_padding_mask": mask(batch, keys), "attn_mask": mask(time, keys)}
    attention = Case("MultiheadAttention", heads * width, heads, bias=draw.flag(), **layout)
    yield attention.on(*map(sequence, (time, keys, keys)), need_weights=draw.flag(), **masks)
    options = heads * width, heads, draw.size(6), 0.0, draw.choice(["relu", "gelu"]), 0.01
    flags = {"norm_first": draw.flag(), "bias": draw.flag(), **layout}
    norm = Case("LayerNorm", heads * width) if draw.flag() else None
    encoder, decoder = (Case(f"Transformer{x}coderLayer", *options, **flags) for x in ("En", "De"))
    stack = Case("TransformerEncoder", encoder, layers, norm)
    yield stack.on(sequence(time), mask(time, time), mask(batch, time))
    masks = mask(time, time), mask(time, keys), mask(batch, time), mask(batch, keys)
    yield Case("TransformerDecoder", decoder, layers, norm).on(
        sequence(time), sequence(keys), *masks
    )


def loss_cases(draw):
    rows, rest = 1 + draw.size(), draw.sizes(draw.size() - 1)
    a, b = draw.x(rows, 4, *rest), draw.x(rows, 4, *rest)
    how = {"reduction": draw.choice(["mean", "sum", "none"])}
    labels = np.array([draw.randrange(4) for _ in range(a.size // 4)]).reshape(rows, *rest)
    labels[0] = 0
    classes = {"weight": Fixed(draw.x(4) + 2), "ignore_index": draw.size(), **how}
    yield Case("CrossEntropyLoss", label_smoothing=draw.random(), **classes).on(30 * a, labels)
    yield Case("NLLLoss", **classes).on(a, labels)
    yield Case("SmoothL1Loss", beta=draw.random(), **how).on(a, b)
    yield Case("HuberLoss", delta=0.1 + draw.random(), **how).on(a, b)
    yield Case("KLDivLoss", log_target=draw.flag(), **how).on(a, 0.5 + b / 2.2)
    weights = {"weight": Fixed(2 + b[0]), "pos_weight": Fixed(2 + a[0]), **how}
    yield Case("BCEWithLogitsLoss", **weights).on(30 * a, 0.5 + b / 2)


def random_cases(draw):
    """One case of each kind of layer that has many arguments."""
    for cases in (window_cases, norm_cases, sequence_cases, loss_cases):
        yield from cases(draw)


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
    for advice in ("Using padding='same'", "enable_nested_tensor", "reduction: 'mean' divides"):
        warnings.filterwarnings("ignore", advice)
    print(f"PyTorch {torch.__version__:24} cases   worst   limit")
    theirs = {name: results(PyTorch, case) for name, case in CASES.items()}
    gaps = {name: difference(results(Autonn, case), theirs[name]) for name, case in CASES.items()}
    failures = report("layers and losses", 1e-10, gaps)

    draw, gaps = Draw(0), {}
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
