"""Making sequences, images and volumes larger or smaller: interpolation and padding."""

import math
from collections.abc import Sequence

import numpy as np

from autonn.core.types import Array, Operand, Value
from autonn.nn.base import Layer, is_integer, one_box, shape_error, taken
from autonn.nn.pooling import means_along
from autonn.nn.windows import AXES, PerAxis, padded, per_axis
from autonn.ops.compose import real
from autonn.ops.elementwise import cast, widened

Factors = float | Sequence[float]

# How many spatial axes each mode takes. The first three take any number.
_RANKS = {
    "nearest": None, "nearest-exact": None, "area": None,
    "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3,
}  # fmt: skip


@one_box
def interpolate(
    input: Operand,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Value:
    """Resize the spatial axes of (batch, channels, *lengths), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" or "bicubic".
    With `align_corners`, the centres of the corner pixels stay in place, and else their edges.

    >>> nn.functional.interpolate([[[0, 4]]], scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    _require_mode(size, scale_factor, mode, align_corners)
    x = taken(input) if mode.startswith("nearest") else real(input)
    lengths = x.shape[2:]
    if len(lengths) not in AXES or _RANKS[mode] not in (None, len(lengths)) or 0 in lengths:
        expected = f"(batch, channels, {AXES[_RANKS[mode] or 2]}) for mode {mode!r}"
        raise shape_error("interpolate", expected, x.shape)
    if size is None:
        factors = np.array(scale_factor, float).ravel().tolist()
        factors *= len(lengths) if len(factors) == 1 else 1
        if len(factors) != len(lengths):
            raise shape_error("interpolate", f"(batch, channels) and {len(factors)} more", x.shape)
        size = [math.floor(n * factor) for n, factor in zip(lengths, factors, strict=True)]
    out = widened(x)
    for axis, count in enumerate(per_axis("The new size", size, len(lengths)), 2):
        is_given = scale_factor is not None and not recompute_scale_factor
        step = 1 / factors[axis - 2] if is_given else x.shape[axis] / count
        out = _resized(out, axis, count, step, mode, bool(align_corners))
    return cast(out, x.dtype)


def _require_mode(size: object, scale_factor: object, mode: str, align_corners: object) -> None:
    if (size is None) == (scale_factor is None):
        raise ValueError("Give either size or scale_factor, and not both.")
    if mode not in _RANKS:
        raise ValueError(f"mode is one of {list(_RANKS)}, not {mode!r}.")
    if align_corners is not None and _RANKS[mode] is None:
        raise ValueError(f"align_corners has no meaning for mode {mode!r}. Leave it out.")


def _resized(x: Value, axis: int, count: int, step: float, mode: str, aligned: bool) -> Value:
    """`x` with `count` pixels along `axis`, each as wide as `step` of the old ones."""
    length, new = x.shape[axis], np.arange(count)
    if mode == "area":
        return means_along(x, axis, count)
    if mode == "nearest" and count in (length, 2 * length):
        step = length / count  # as in PyTorch, whatever factor was rounded to give this size
    if mode.startswith("nearest"):
        # PyTorch rounds to float32 here, which decides between two pixels that are equally near.
        rounded = ((new + (0 if mode == "nearest" else 0.5)) * step).astype(np.float32)
        nearest = np.minimum(rounded.astype(int), length - 1)
        if np.array_equal(nearest, new // max(count // length, 1)) and count % length == 0:
            return np.repeat(x, count // length, axis)  # the same, with a quicker gradient
        return np.take(x, nearest, axis)
    if count == length and mode != "bicubic":
        return x.copy()
    places = new * (length - 1) / max(count - 1, 1) if aligned else (new + 0.5) * step - 0.5
    neighbours, weights = (_cubic if mode == "bicubic" else _linear)(places)
    weights = weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    return (np.take(x, neighbours.clip(0, length - 1), axis) * weights).sum(axis)


def _linear(places: Array) -> tuple[Array, Array]:
    """For each place, the two pixels around it and their weights: both are (2, places)."""
    places = np.maximum(places, 0)
    neighbours = np.floor(places).astype(int) + np.array([[0], [1]])
    return neighbours, 1 - np.abs(places - neighbours)


def _cubic(places: Array) -> tuple[Array, Array]:
    """The same with four pixels, by Keys's cubic kernel with a = -0.75."""
    neighbours = np.floor(places).astype(int) + np.array([[-1], [0], [1], [2]])
    distance = np.abs(places - neighbours)
    near, far = (
        np.polyval([1.25, -2.25, 0, 1], distance),
        np.polyval([-0.75, 3.75, -6, 3], distance),
    )
    return neighbours, np.where(distance <= 1, near, far)


class Upsample(Layer):
    """`interpolate` as a layer.

    >>> nn.Upsample(scale_factor=2)(np.ones((32, 6, 12, 12))).shape
    (32, 6, 24, 24)
    """

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        _require_mode(size, scale_factor, mode, align_corners)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: Operand) -> Value:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, *options)


@one_box
def pad(
    input: Operand, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    """Add margins, in pairs that start from the last axis: (left, right, top, bottom, …).

    A negative one cuts. `mode` is "constant", "reflect", "replicate" or "circular".

    >>> nn.functional.pad([[1, 2, 3]], (1, -1), value=9).tolist()
    [[9, 1, 2]]
    """
    x = taken(input)
    if len(pad) % 2 or len(pad) > 2 * x.ndim or not all(is_integer(n, -(2**63)) for n in pad):
        raise ValueError(
            f"pad holds two integers for each of the last axes of shape {x.shape}, as in "
            f"(left, right, top, bottom), but is {pad!r}. For NumPy's pairs, use np.pad."
        )
    if mode not in ("constant", "reflect", "replicate", "circular") or (
        value and mode != "constant"
    ):
        raise ValueError(
            "mode is 'constant', which alone takes a value, 'reflect', 'replicate' or 'circular', "
            f"but got mode={mode!r} and value={value!r}."
        )
    margins = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    growths = [(max(before, 0), max(after, 0)) for before, after in margins]
    cuts = [(min(before, 0), min(after, 0)) for before, after in margins]
    # As in PyTorch, a circle closes around what is left, but a mirror shows what is cut off too.
    first, second = (cuts, growths) if mode == "circular" else (growths, cuts)
    out = padded(padded(x, first, mode, value or 0), second, mode)
    return out if max(pad, default=0) > 0 else out.copy()  # never a view of the input
