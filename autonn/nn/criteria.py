"""The losses as PyTorch spells them: functions with its order of arguments, and classes."""

import inspect
from collections.abc import Callable
from typing import Any

from autonn.core.types import Operand, Value
from autonn.nn import losses
from autonn.nn.base import Layer

_RETIRED = ("size_average", "reduce")  # PyTorch keeps their places, and warns against them


def _reordered(loss: Callable[..., Value], order: str) -> Callable[..., Value]:
    """`loss` as a function of `input`, `target`, and then the options that `order` names."""
    ours, kind = inspect.signature(loss).parameters, inspect.Parameter.POSITIONAL_OR_KEYWORD
    defaults = {name: ours[name].default for name in ours} | dict.fromkeys(_RETIRED)
    signature = inspect.Signature(
        [inspect.Parameter(name, kind) for name in ("input", "target")]
        + [inspect.Parameter(name, kind, default=defaults[name]) for name in order.split()]
    )
    names = order.split()

    def function(input: Operand, target: Operand, *args: Any, **kwargs: Any) -> Value:
        options = _options(loss.__name__, names, args, kwargs)
        return loss(input, target, **options)

    function.__name__ = function.__qualname__ = loss.__name__
    function.__doc__ = f"`nn.{loss.__name__}`, with its arguments in PyTorch's order."
    vars(function)["__signature__"] = signature
    return function


def _options(
    taker: str, names: list[str], args: tuple[object, ...], kwargs: dict[str, object]
) -> dict[str, object]:
    """The options of a call, by name."""
    by_position = dict(zip(names, args, strict=False))
    if len(args) > len(names) or any(name in by_position or name not in names for name in kwargs):
        given = ", ".join([*map(repr, args), *(f"{name}=" for name in kwargs)])
        raise TypeError(f"{taker} takes the options {', '.join(names)}, but got {given}.")
    options = by_position | kwargs
    for name in _RETIRED:
        if (value := options.pop(name, None)) is not None:
            if taker.endswith("Loss") and len(args) == 2 and hasattr(value, "shape"):
                raise TypeError(f"Make the loss first, and then call it: {taker}()(input, target).")
            raise TypeError(
                f"{taker} got {value!r} for {name}, which PyTorch has retired. "
                "Pass reduction='mean', 'sum' or 'none' by keyword."
            )
    return options


mse_loss = _reordered(losses.mse_loss, "size_average reduce reduction")
l1_loss = _reordered(losses.l1_loss, "size_average reduce reduction")
huber_loss = _reordered(losses.huber_loss, "reduction delta")
smooth_l1_loss = _reordered(losses.smooth_l1_loss, "size_average reduce reduction beta")
kl_div = _reordered(losses.kl_div, "size_average reduce reduction log_target")
nll_loss = _reordered(losses.nll_loss, "weight size_average ignore_index reduce reduction")
cross_entropy = _reordered(
    losses.cross_entropy, "weight size_average ignore_index reduce reduction label_smoothing"
)
binary_cross_entropy = _reordered(
    losses.binary_cross_entropy, "weight size_average reduce reduction"
)
binary_cross_entropy_with_logits = _reordered(
    losses.binary_cross_entropy_with_logits, "weight size_average reduce reduction pos_weight"
)


class Loss(Layer):
    """A loss as a module. It takes its function's options, and keeps weights as buffers."""

    is_one_box = False  # its function is one
    _function: Callable[..., Value]
    reduction: str

    def __init__(self, *args: object, **kwargs: object) -> None:
        parameters = list(inspect.signature(self._function).parameters.values())[2:]
        names = [parameter.name for parameter in parameters]
        self._defaults = {p.name: p.default for p in parameters if p.name not in _RETIRED}
        options: dict[str, Any] = _options(type(self).__name__, names, args, kwargs)
        for name, value in (self._defaults | options).items():
            if name.endswith("weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, input: Operand, target: Operand, *, reduction: str | None = None) -> Value:
        options = {name: getattr(self, name) for name in self._defaults}
        return self._function(input, target, **options | {"reduction": reduction or self.reduction})

    def extra_repr(self) -> str:
        options = {name: getattr(self, name) for name in self._defaults if "weight" not in name}
        return ", ".join(f"{k}={v!r}" for k, v in options.items() if v != self._defaults[k])


class MSELoss(Loss):
    """`mse_loss` as a module.

    >>> nn.MSELoss(reduction="sum")(an.Tensor([1.0, 2.0]), [1, 4]).item()
    4.0
    """

    _function = staticmethod(mse_loss)


class L1Loss(Loss):
    """`l1_loss` as a module.

    >>> nn.L1Loss()(an.Tensor([1.0, 2.0]), [1, 5]).item()
    1.5
    """

    _function = staticmethod(l1_loss)


class HuberLoss(Loss):
    """`huber_loss` as a module.

    >>> nn.HuberLoss(delta=2)(an.Tensor([10.0]), [0]).item()
    18.0
    """

    _function = staticmethod(huber_loss)


class SmoothL1Loss(Loss):
    """`smooth_l1_loss` as a module.

    >>> nn.SmoothL1Loss(beta=2)(an.Tensor([10.0]), [0]).item()
    9.0
    """

    _function = staticmethod(smooth_l1_loss)


class KLDivLoss(Loss):
    """`kl_div` as a module.

    >>> round(nn.KLDivLoss(reduction="batchmean")(np.log([[0.5, 0.5]]), [[1, 0]]).item(), 4)
    0.6931
    """

    _function = staticmethod(kl_div)


class NLLLoss(Loss):
    """`nll_loss` as a module.

    >>> nn.NLLLoss(ignore_index=0)(an.Tensor([[-0.5, -1.0], [-3.0, -0.1]]), [1, 0]).item()
    1.0
    """

    _function = staticmethod(nll_loss)


class CrossEntropyLoss(Loss):
    """`cross_entropy` as a module.

    >>> round(nn.CrossEntropyLoss(weight=[1.0, 3.0])(an.Tensor([[0.0, 0.0]]), [1]).item(), 4)
    0.6931
    """

    _function = staticmethod(cross_entropy)


class BCELoss(Loss):
    """`binary_cross_entropy` as a module.

    >>> round(nn.BCELoss()(an.Tensor([0.5]), [1]).item(), 4)
    0.6931
    """

    _function = staticmethod(binary_cross_entropy)


class BCEWithLogitsLoss(Loss):
    """`binary_cross_entropy_with_logits` as a module.

    >>> nn.BCEWithLogitsLoss(pos_weight=2.0)(an.Tensor([-1000.0]), [1]).item()
    2000.0
    """

    _function = staticmethod(binary_cross_entropy_with_logits)
