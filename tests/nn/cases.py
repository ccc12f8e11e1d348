"""Layers, losses and optimisers with their inputs, written once for autonn and for PyTorch."""

import functools
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

import autonn as an
from autonn.core.trees import leaves, map_leaves

RESULTS = Path(__file__).with_name("pytorch_results.safetensors")


@functools.cache
def recorded():
    return safetensors.numpy.load_file(RESULTS)


def assert_as_recorded(case, found, tolerance):
    """`found` has the names, shapes and values that PyTorch gave for this case."""
    expected = {
        key.removeprefix(f"{case}/"): value
        for key, value in recorded().items()
        if key.startswith(f"{case}/")
    }
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(
            found[name], value, tolerance, tolerance, False, name, strict=True
        )


def numbers(key, *shape):
    """Irregular values in ±1, which depend on `key` and on no library's generator."""
    return numbers_from(zlib.crc32(str(key).encode()) % 1000, shape)


def numbers_from(start, shape):
    steps = np.arange(math.prod(shape)) + start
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
    layers, functions = an.nn, an.nn.functional
    optim, clip_grad_norm = an.optim, staticmethod(an.optim.clip_grad_norm)
    float64, tensor = np.float64, an.Tensor

    @staticmethod
    def array(tensor):
        return tensor.numpy()

    @staticmethod
    def double(layer):
        return layer.astype(np.float64)


def build(library, case):
    """The layer, with weights that depend on their names alone, or the function."""
    if case.name.islower():
        return getattr(library.functions, case.name)

    def convert(part):
        if isinstance(part, Fixed):
            return library.tensor(part.values)
        return build(library, part) if isinstance(part, Case) else part

    options = {name: convert(part) for name, part in case.options.items()}
    if case.name in ("RNN", "GRU", "LSTM", "MultiheadAttention") or case.name.endswith("Layer"):
        options.setdefault("batch_first", True)
    layer = getattr(library.layers, case.name)(*map(convert, case.arguments), **options)
    if case.name.endswith("Loss"):
        return layer
    state = {key: numbers(key, *tensor.shape) for key, tensor in layer.state_dict().items()}
    if "running_var" in state:
        state |= {"running_var": state["running_var"] + 1.5, "num_batches_tracked": np.array(3)}
    library.double(layer).load_state_dict({key: library.tensor(x) for key, x in state.items()})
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
        seeds = [library.tensor(numbers_from(7, out.shape)) for out in outputs]
        sum((out * seed).sum() for out, seed in zip(outputs, seeds, strict=True)).backward()
        return outputs

    found = {f"output {i}": out for i, out in enumerate(wrap(run)(args, kwargs))}
    found |= {f"gradient of input {i}": x.grad for i, x in enumerate(tracked)}
    if not case.name.islower():
        found |= {f"gradient of {name}": p.grad for name, p in layer.named_parameters()}
        found |= dict(layer.named_buffers())
        for order in (layer.state_dict(), dict(layer.named_parameters())):
            found[f"{len(order)} keys"] = library.tensor(
                [zlib.crc32(key.encode()) for key in order] + [0]
            )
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
volume, log_p = x(18, 2, 2, 3, 4, 3), np.log(shares)
encoder = Case("TransformerEncoderLayer", 4, 2, 3, 0.0)
decoder = Case("TransformerDecoderLayer", 4, 2, 3, 0.0, "gelu", batch_first=False, norm_first=True)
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
    "nll": Case("nll_loss", log_p, labels, weights, ignore_index=0),
    "kl": Case("kl_div", log_p, chances, reduction="batchmean"),
    "kl, logarithms": Case("kl_div", log_p, others, reduction="sum", log_target=True),
    "smooth l1": Case("smooth_l1_loss", rows, others, beta=2.0),
    "mse class": Case("MSELoss", reduction="sum").on(rows, others),
    "l1 class": Case("L1Loss").on(rows, others),
    "huber class": Case("HuberLoss", "none", 0.5).on(rows, others),
    "smooth l1 class": Case("SmoothL1Loss", beta=0.0).on(rows, others),
    "kl class": Case("KLDivLoss", reduction="batchmean").on(log_p, Fixed(np.eye(3)[labels])),
    "nll class": Case("NLLLoss", reduction="none").on(log_p, labels),
    "cross-entropy class": Case("CrossEntropyLoss", weights, label_smoothing=0.1).on(rows, labels),
    "bce class": Case("BCELoss").on(chances, shares),
    "bce with logits class": Case("BCEWithLogitsLoss", pos_weight=weights).on(rows, chances),
    "log softmax": Case("LogSoftmax", 1).on(rows),
    "log sigmoid": Case("logsigmoid", 300 * rows),
    "softplus": Case("Softplus", 2.0, 3.0).on(rows),
    "prelu": Case("PReLU").on(rows),
    "prelu, channels": Case("PReLU", 3).on(keys),
    "unflatten": Case("Unflatten", -1, (2, -1)).on(keys),
    "rms norm": Case("RMSNorm", 4).on(keys),
    "group norm": Case("GroupNorm", 2, 4).on(sequence),
    "instance norm": Case("InstanceNorm1d", 3).on(keys[0]),
    "instance norm 2d": Case("InstanceNorm2d", 2, 0.01, 0.3, True, True).on(heads[0]),
    "instance norm, eval": Case("InstanceNorm1d", 3, 0.1, 0.1, True, True).on(keys, training=False),
    "batch norm 3d": Case("BatchNorm3d", 2).on(volume),
    "normalize": Case("normalize", keys, 3.0, -1),
    "cosine similarity": Case("cosine_similarity", keys, x(19, 3, 1)),
    "conv3d": Case("Conv3d", 2, 2, 2, (1, 2, 1), (0, 1, 0)).on(volume),
    "transposed conv1d": Case("ConvTranspose1d", 3, 2, 3, 2, 0, 2, dilation=3).on(keys[0]),
    "transposed conv2d": Case("ConvTranspose2d", 2, 4, (4, 2), 2, (1, 0), (0, 1), 2).on(heads[2]),
    "transposed conv, output size": Case("ConvTranspose1d", 3, 1, 2, 3).on(keys, output_size=[13]),
    "max pool 1d": Case("MaxPool1d", 3, 2, 1).on(keys),
    "max pool 3d": Case("MaxPool3d", 2).on(volume),
    "average pool 1d": Case("AvgPool1d", 3, 2, ceil_mode=True).on(keys),
    "adaptive pool 1d": Case("AdaptiveAvgPool1d", 3).on(keys),
    "adaptive pool 2d": Case("AdaptiveAvgPool2d", (2, None)).on(heads[1]),
    "adaptive pool, global": Case("AdaptiveAvgPool2d", 1).on(heads[0]),
    "upsample": Case("Upsample", scale_factor=2).on(heads[2]),
    "upsample, bilinear": Case("Upsample", (5, 3), None, "bilinear", True).on(heads[2]),
    **{
        f"interpolate, {mode}": Case("interpolate", heads[0][:1], None, (1.7, 0.8), mode)
        for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic")
    },
    "pad": Case("pad", keys, (1, -2, 0, 2), value=0.5),
    "pad, reflect": Case("pad", keys, (2, -1), "reflect"),
    "rnn cell": Case("RNNCell", 3, 2, False, "relu").on(rows),
    "gru cell": Case("GRUCell", 3, 2).on(rows[0], x(20, 2)),
    "lstm cell": Case("LSTMCell", 3, 2).on(rows, (x(21, 5, 2), x(22, 5, 2))),
    "gru, time first": Case("GRU", 4, 2, batch_first=False).on(keys, x(23, 1, 3, 2)),
    "attention, time first": Case("MultiheadAttention", 4, 2, batch_first=False).on(
        keys, keys[:1], keys[1:]
    ),
    "encoder layer": encoder.on(keys, src_key_padding_mask=padding),
    "decoder layer": decoder.on(keys, keys[:1], future[:2, :2]),
    "encoder": Case("TransformerEncoder", encoder, 2, Case("LayerNorm", 4)).on(
        sequence[:1], future
    ),
    "decoder": Case("TransformerDecoder", decoder, 1).on(keys[:, :1], sequence[:, :1]),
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
