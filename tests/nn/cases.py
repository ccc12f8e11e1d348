"""Layers, losses and optimisers with their inputs, written once for autonn and for PyTorch."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

import autonn as an
from autonn.core.trees import leaves, map_leaves

RESULTS = Path(__file__).with_name("pytorch_results.safetensors")


def assert_as_recorded(case, found, tolerance):
    """`found` has the names, shapes and values that PyTorch gave for this case."""
    expected = {
        key.removeprefix(f"{case}/"): value
        for key, value in safetensors.numpy.load_file(RESULTS).items()
        if key.startswith(f"{case}/")
    }
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(
            found[name], value, tolerance, tolerance, False, name, strict=True
        )


def numbers(key, *shape):
    """Irregular values in ±1, which depend on `key` and on no library's generator."""
    steps = np.arange(int(np.prod(shape))) + zlib.crc32(str(key).encode()) % 1000
    return np.sin(steps * steps * 0.61 + steps).reshape(shape)


class Fixed(NamedTuple):
    """An input that gets no gradient."""

    values: np.ndarray


class Case:
    """`nn.<name>(*arguments, **options)` is a layer or, in lower case, a function's result."""

    def __init__(self, name, *arguments, **options):
        self.name, self.arguments, self.options = name, arguments, options
        self.training = True
        if name.islower():
            self.arguments, self.options, self.inputs = (), {}, (arguments, options)

    def on(self, *inputs, training=True, **options):
        self.inputs, self.training = (inputs, options), training
        return self


class Autonn:
    layers = functions = an.nn
    optim, clip_grad_norm = an.optim, staticmethod(an.optim.clip_grad_norm)
    float64, tensor = np.float64, an.Tensor

    @staticmethod
    def array(tensor):
        return tensor.numpy()


def build(library, case):
    """The layer, with weights that depend on their names alone, or the function."""
    if case.name.islower():
        return getattr(library.functions, case.name)
    options = dict(case.options)
    if not case.name.endswith(("Pool2d", "Flatten", "LU", "Softmax", "Sigmoid", "Tanh")):
        options["dtype"] = library.float64
    if case.name in ("RNN", "GRU", "LSTM", "MultiheadAttention"):
        options["batch_first"] = True
    layer = getattr(library.layers, case.name)(*case.arguments, **options)
    state = {key: numbers(key, *tensor.shape) for key, tensor in layer.state_dict().items()}
    if "running_var" in state:
        state |= {"running_var": state["running_var"] + 1.5, "num_batches_tracked": np.array(3)}
    layer.load_state_dict({key: library.tensor(value) for key, value in state.items()})
    return layer.train(case.training)


def inputs_of(library, case):
    """The arguments as tensors, and a list of those that track gradients."""
    made = {}

    def convert(part):
        if isinstance(part, np.ndarray) and part.dtype.kind == "f":
            return made.setdefault(id(part), library.tensor(part, requires_grad=True))
        if isinstance(part, np.ndarray | Fixed):
            return library.tensor(part.values if isinstance(part, Fixed) else part)
        return type(part)(map(convert, part)) if type(part) in (tuple, list) else part

    args, kwargs = case.inputs
    args, kwargs = convert(args), {name: convert(part) for name, part in kwargs.items()}
    return args, kwargs, list(made.values())


def outputs_of(result):
    return [part for part in leaves(result) if part is not None]


def results(library, case, wrap=lambda run: run):
    """Outputs, gradients, and the state afterwards, by name."""
    layer, (args, kwargs, tracked) = build(library, case), inputs_of(library, case)

    def run(args, kwargs):
        outputs = outputs_of(layer(*args, **kwargs))
        seeds = [library.tensor(numbers("seed", *out.shape)) for out in outputs]
        sum((out * seed).sum() for out, seed in zip(outputs, seeds, strict=True)).backward()
        return outputs

    found = {f"output {i}": out for i, out in enumerate(wrap(run)(args, kwargs))}
    found |= {f"gradient of input {i}": x.grad for i, x in enumerate(tracked)}
    if not case.name.islower():
        found |= {f"gradient of {name}": p.grad for name, p in layer.named_parameters()}
        found |= dict(layer.named_buffers())
    return map_leaves(library.array, found)


x = numbers
images, sequence, keys = x(1, 2, 4, 5, 6), x(2, 2, 4, 4), x(3, 2, 3, 4)
ties = np.round(x(4, 2, 2, 5, 5))
rows, others, labels = 3 * x(5, 5, 3), x(6, 5, 3), np.array([2, 0, 1, 1, 0])
chances, shares = 0.5 + others / 2.2, np.exp(others) / np.exp(others).sum(1, keepdims=True)
weights, extreme = Fixed(np.array([0.5, 2.0, 1.0])), np.array([[1000.0, -1000, 0], [-800, 900, 1]])
future, padding = ~np.tri(4, dtype=bool), np.array([[False, False, True], [False, False, False]])
per_head = (x(15, 4, 4, 3) > 0.3) & [False, True, True]
heads = x(7, 2, 2, 3, 4), x(8, 2, 2, 4, 4), x(9, 2, 2, 4, 2)
certain, attention = np.array([0.0, 1, 1]), "scaled_dot_product_attention"

CASES = {
    "linear": Case("Linear", 4, 3).on(sequence),
    "linear, no bias": Case("Linear", 3, 2, bias=False).on(rows),
    **{name.lower(): Case(name).on(rows) for name in ("Sigmoid", "ReLU", "Tanh", "GELU", "SiLU")},
    "gelu, tanh form": Case("GELU", "tanh").on(rows),
    "leaky relu": Case("LeakyReLU", 0.2).on(rows),
    "elu": Case("ELU", 0.7).on(rows),
    "softmax": Case("Softmax", 0).on(rows),
    "flatten": Case("Flatten", 1, 2).on(heads[2]),
    "embedding": Case("Embedding", 4, 3).on(np.array([[1, 3, 1], [0, 1, 3]])),
    "embedding, padding": Case("Embedding", 4, 3, -3).on(np.array([1, 3, 1, 0])),
    "layer norm": Case("LayerNorm", 4).on(sequence),
    "layer norm, two axes": Case("LayerNorm", (3, 4), 0.01, bias=False).on(keys),
    "batch norm": Case("BatchNorm1d", 3).on(rows),
    "batch norm, eval": Case("BatchNorm1d", 3).on(keys, training=False),
    "batch norm, cumulative": Case("BatchNorm1d", 3, momentum=None, affine=False).on(keys),
    "batch norm, no statistics": Case("BatchNorm1d", 3, track_running_stats=False).on(
        rows, training=False
    ),
    "batch norm 2d": Case("BatchNorm2d", 2, 0.01, 0.3).on(heads[0]),
    "conv1d": Case("Conv1d", 4, 2, 2, stride=2, padding=1).on(sequence),
    "conv1d, same and even": Case("Conv1d", 3, 2, 2, padding="same", dilation=3).on(keys),
    **{
        f"conv1d, {mode}": Case("Conv1d", 3, 1, 3, padding=2, padding_mode=mode).on(keys)
        for mode in ("reflect", "replicate", "circular")
    },
    "conv2d": Case("Conv2d", 2, 3, 3).on(ties),
    "conv2d, everything": Case("Conv2d", 4, 6, (2, 3), (2, 1), (1, 2), (1, 2), 2).on(images),
    "conv2d, one image": Case("Conv2d", 2, 2, 4, groups=2, bias=False).on(ties[0]),
    "max pool": Case("MaxPool2d", 2).on(heads[1]),
    "max pool, ties": Case("MaxPool2d", 3, 1, 1).on(ties),
    "max pool, everything": Case("MaxPool2d", (2, 3), 2, (0, 1), (2, 1), ceil_mode=True).on(images),
    "average pool": Case("AvgPool2d", 2).on(images[0]),
    "average pool, overhang": Case("AvgPool2d", 3, 2, 1, ceil_mode=True).on(heads[1]),
    "average pool, no padding counted": Case("AvgPool2d", 3, 2, 1, True, False).on(heads[1]),
    "rnn": Case("RNN", 4, 2).on(keys),
    "rnn, relu": Case("RNN", 4, 2, 2, "relu", False).on(keys[0], x(10, 2, 2)),
    "gru": Case("GRU", 4, 2, bidirectional=True).on(keys, x(11, 2, 2, 2)),
    "lstm": Case("LSTM", 4, 2).on(keys),
    "lstm, everything": Case("LSTM", 4, 2, 2, bidirectional=True).on(
        keys[:, :2], (x(12, 4, 2, 2), x(13, 4, 2, 2))
    ),
    "attention": Case(attention, *heads),
    "attention, causal": Case(attention, *heads, is_causal=True, scale=0.3),
    "attention, mask with an empty row": Case(attention, *heads, future[1:]),
    "attention, learned mask": Case(attention, *heads, x(14, 2, 1, 3, 4)),
    "self-attention": Case("MultiheadAttention", 4, 2).on(
        sequence, sequence, sequence, attn_mask=future, is_causal=True, need_weights=False
    ),
    "cross-attention": Case("MultiheadAttention", 4, 2).on(
        sequence, keys, keys, padding, attn_mask=per_head, average_attn_weights=False
    ),
    "attention, other widths": Case("MultiheadAttention", 4, 2, bias=False, kdim=3, vdim=2).on(
        keys[0], rows, x(16, 5, 2), Fixed(x(17, 5))
    ),
    "mse": Case("mse_loss", rows, others),
    "l1": Case("l1_loss", rows, others, reduction="sum"),
    "huber": Case("huber_loss", rows, others, reduction="none", delta=1.5),
    "bce": Case("binary_cross_entropy", chances, shares, weight=weights),
    "bce, certain": Case("binary_cross_entropy", certain, Fixed(certain[[0, 1, 0]])),
    "bce with logits": Case(
        "binary_cross_entropy_with_logits", rows, chances, weight=Fixed(shares), pos_weight=weights
    ),
    "bce, extreme logits": Case("binary_cross_entropy_with_logits", extreme, Fixed(chances[:2])),
    "cross-entropy": Case("cross_entropy", rows, labels),
    "cross-entropy, one row": Case("cross_entropy", rows[0], np.array(1)),
    "cross-entropy, extreme logits": Case("cross_entropy", extreme, np.array([1, 1])),
    **{
        f"cross-entropy, everything, {how}": Case(
            "cross_entropy", rows, labels, reduction=how, weight=weights, ignore_index=1,
            label_smoothing=0.2,
        )
        for how in ("mean", "sum", "none")
    },
    "cross-entropy, more axes": Case(
        "cross_entropy", keys, np.array([[0, 2, -100, 1], [1, 1, 0, 2]]), weight=weights
    ),
    "cross-entropy, probabilities": Case(
        "cross_entropy", rows, shares, weight=weights, label_smoothing=0.1
    ),
}  # fmt: skip

OPTIMISERS = {
    "sgd": ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    "sgd, momentum": ("SGD", {"lr": 0.1, "momentum": 0.9}),
    "sgd, dampening": ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3}),
    "sgd, nesterov": ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    "adam": ("Adam", {}),
    "adam, everything": (
        "Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}
    ),
    "adamw": ("AdamW", {"lr": 0.1}),
    "rmsprop": ("RMSprop", {}),
    "rmsprop, everything": (
        "RMSprop", {"alpha": 0.9, "weight_decay": 0.1, "momentum": 0.5, "centered": True}
    ),
}  # fmt: skip


def ten_steps(library, name, options, wrap=lambda step: step):
    """Two groups, with clipping, a change of rate, and a parameter that sits some steps out."""
    matrix, vector, idle = (
        library.tensor(numbers(shape, *shape), requires_grad=True) for shape in [(3, 3), (3,), ()]
    )
    groups = [{"params": [matrix, idle]}, {"params": [vector], "lr": 0.03, "weight_decay": 0.2}]
    optimizer = getattr(library.optim, name)(groups, **options)

    @wrap
    def step(data, uses_all):
        optimizer.zero_grad()
        out = data @ matrix + vector
        ((out * idle if uses_all else out) ** 2).sum().backward()
        library.clip_grad_norm([matrix, vector, idle], 10.0)
        optimizer.step()

    for number in range(10):
        step(library.tensor(numbers(number, 4, 3)), number % 3 > 0)
        if number == 5:
            optimizer.param_groups[0]["lr"] /= 2
    return map_leaves(library.array, {"matrix": matrix, "vector": vector, "idle": idle})
