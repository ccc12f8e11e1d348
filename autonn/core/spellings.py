"""For people who come from PyTorch: the tensor methods that they expect, and errors that teach.

`SPELLINGS` is the source of both those errors and the table in docs/pytorch.md.
"""

import functools
import re
from collections.abc import Callable
from inspect import getattr_static
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np

from autonn.core.dispatch import ArrayMethods

Class = TypeVar("Class", bound=type)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LEAVE_OUT = "nothing, since everything runs on the CPU: leave it out"

# PyTorch's spelling, and ours. In the first, `t.` marks an attribute of a tensor, `model.` of a
# module and `schedule.` of a schedule. `torch.`, `nn.` and `optim.` mark names in those packages,
# and a `name=` by itself is a keyword. Using any of these raises an error that quotes its row.
SPELLINGS = {
    # Making tensors
    "`torch.tensor(data)`, `torch.from_numpy(a)`, `torch.as_tensor(a)`, `torch.FloatTensor(a)`, "
    "`torch.LongTensor(a)`": "`an.Tensor(data)`; plain arrays work as inputs too",
    "`torch.zeros(2, 3)`, `torch.ones(3)`, `torch.arange(3)`": "NumPy's, as in `np.zeros((2, 3))`. "
    "To fill one with tensors, start from `an.Tensor(np.zeros(3))`",
    "`t.new_zeros(3)`, `t.new_ones(3)`": "`an.Tensor(np.zeros(3, t.dtype))`",
    "`torch.randn_like(t)`, `torch.rand_like(t)`": "`an.randn(*t.shape, dtype=t.dtype)`",
    "`requires_grad=` in `randn` and the like": "`an.Parameter(an.randn(3))`",
    # Shapes
    "`dim=`": "`axis=`",
    "`keepdim=`": "`keepdims=`",
    "`unbiased=`": "`ddof=`, which is 0 by default",
    "`t.view(2, 3)`, `t.view_as(u)`, `t.reshape_as(u)`": "`t.reshape(2, 3)`, `t.reshape(u.shape)`",
    "`t.permute(2, 0, 1)`": "`t.transpose(2, 0, 1)`",
    "`t.transpose(1, 2)`, `t.t()`": "`t.swapaxes(1, 2)`, `t.T`",
    "`t.unsqueeze(0)`, `torch.unsqueeze(t, 0)`": "`t[None]` or `np.expand_dims(t, 0)`",
    "`t.size(0)`, `t.numel()`, `t.dim()`": "`t.shape[0]`, `t.size`, `t.ndim`",
    "`t.flatten(1)`, `torch.flatten(t, 1)`, `start_dim=`": "`t.reshape(len(t), -1)`",
    "`t.expand(2, 3)`, `t.expand_as(u)`": "`np.broadcast_to(t, (2, 3))`",
    "`t.repeat(2, 1)`, `t.tile((2, 1))`": "`np.tile(t, (2, 1))`",
    "`t.repeat_interleave(2, dim=1)`": "`t.repeat(2, axis=1)`",
    "`t.contiguous()`": "nothing, since `reshape` copies where it must: leave it out",
    "`torch.cat(parts, dim=1)`": "`np.concatenate(parts, axis=1)`",
    "`t.chunk(3, dim=1)`": "`np.split(t, 3, axis=1)`, for 3 parts",
    "`t.split(n, 1)`, `torch.split(t, n, 1)`": "`np.split(t, range(n, t.shape[1], n), 1)`",
    "`t.unbind(1)`": "`np.unstack(t, axis=1)`",
    "`t.gather(1, i)`, `torch.gather(t, 1, i)`": "`np.take_along_axis(t, i, 1)`",
    # Values
    "`t.masked_fill(mask, v)`, `t.masked_fill_(mask, v)`": "`t = np.where(mask, v, t)`",
    "`t.clamp(a, b)`, `torch.clamp(t, a, b)`": "`t.clip(a, b)`",
    "`t.mm(u)`, `t.bmm(u)`, `t.matmul(u)`, `torch.mm(t, u)`, `torch.bmm(t, u)`": "`t @ u`",
    "`t.add(u)`, `t.sub(u)`, `t.mul(u)`, `t.div(u)`, `t.eq(u)`": "`t + u`, `t == u` and so on",
    "`torch.max(t, 1)`, `torch.min(t, 1)`, and their `t.values` and `t.indices`": "`t.max(1)` for "
    "the values alone, and `t.argmax(1)` for the indices",
    "`torch.sort(t)`": "`np.sort(t)` for the values alone, and `np.argsort(t)` for the indices",
    "`torch.var(t)`, `torch.std(t)`": "`t.var(ddof=1)`, `t.std(ddof=1)`",
    "`torch.nonzero(t)`": "`np.argwhere(t)`",
    "`torch.equal(t, u)`": "`np.array_equal(t, u)`",
    "`t.norm()`, `torch.norm(t)`": "`np.linalg.norm(t)`",
    "`t.tril()`, `t.triu()`, `t.isnan()`, `t.flip(0)`": "NumPy's: `np.tril(t)`, `np.flip(t, 0)`",
    "`t.topk(k)`": "`an.topk(t, k)`",
    "`t.float()`, `t.double()`, `t.half()`, `t.long()`, `t.int()`, `t.bool()`, `t.type(dtype)`, "
    "`t.type_as(u)`": "`t.astype(np.float32)`, or another dtype",
    "`torch.float32`, `torch.float64`, `torch.long`": "`np.float32`, `np.float64`, `np.int64`",
    "`t.clone()`": "`t.copy()`",
    "`float(loss)`": "`loss.item()`",
    # Changes in place, and gradients
    "`t.data`": "`t.detach()` to read it; to change it, `t.assign(values)` or `nn.init` on `t`",
    "`t.copy_(v)`, `t.fill_(v)`, `t.clamp_(a, b)`": "`t.assign(v)`. The tensors of a "
    "`state_dict()` are copies, so call `load_state_dict` afterwards",
    "`t.zero_()`": "`t.assign(0)`; for a gradient, `t.grad = None`",
    "`t.normal_()`, `t.uniform_()`": "`nn.init.normal_(t)`, `nn.init.uniform_(t)`",
    "`t.add_(v)`, `t.sub_(v)`, `t.mul_(v)`, `t.div_(v)`": "`t += v` and so on, inside "
    "`with an.no_grad():` for a parameter",
    "`t.requires_grad_(False)`": "`t.requires_grad = False`",
    "`t.retain_grad()`, `t.register_hook(f)`": '`t.named("t")`, after which `t.grad` is kept',
    "`t.grad_fn`": "`an.draw(t)` or `an.explain(t)`",
    "`torch.autograd`": "`an.gradients` for its `grad`, and `an.Op` for its `Function`",
    "`torch.inference_mode()`": "`an.no_grad()`",
    # Devices
    "`t.to(device)`, `t.to(dtype)`": "no devices: leave it out, or `t.astype(dtype)`",
    "`model.to(device)`, `model.to(dtype)`": "no devices: leave it out, or `model.astype(dtype)`",
    "`t.cuda()`, `t.cpu()`, `model.cuda()`, `model.cpu()`, `torch.cuda`, `torch.device`, "
    "`device=`": _LEAVE_OUT,
    # Models and training
    "`model.double()`, `model.float()`, `model.half()`": "`model.astype(np.float64)` and so on",
    "`next(model.parameters())`": "`model.parameters()[0]`, since that is a list",
    "`model.register_parameter(name, p)`": "`setattr(model, name, p)`",
    "`model.from_pretrained(table)`, of an `Embedding`": "`embedding.weight.assign(table)`",
    "`model.flatten_parameters()`": _LEAVE_OUT,
    "`nn.ParameterList`, `nn.ParameterDict`": "a plain `list` or `dict`",
    "`nn.Transformer`": "`nn.TransformerEncoder` and `nn.TransformerDecoder`; in place of its "
    "square mask, `is_causal=True`",
    "`nn.utils`, for `clip_grad_norm_`": "`optim.clip_grad_norm`",
    "`optim.lr_scheduler`": "`lr=optim.cosine(…)`, or any function of the step",
    "`schedule.step()`": "nothing, since the optimiser counts the steps: leave it out",
    "`schedule.get_last_lr()`": "`opt.next_lr`",
    "a subclass of `Optimizer`, with `defaults`": "[your own optimiser](training.md)",
    "`torch.utils`, for `DataLoader`": "`an.fit`, or slices of arrays",
    "`torch.manual_seed(n)`": "`an.seed(n)`",
    "`torch.compile(f)`": "`an.jit(f)`",
    "`torch.onnx`": "`an.export(model, path, example)`",
    "`torch.save`, `torch.load`": "`an.save(path, model)`, `an.load(path, model)`",
}


@functools.cache
def _advice(prefix: str) -> dict[str, str]:
    """For each name that the table has after `prefix`, a sentence with its row."""
    pattern = r"`(\w+)=`" if prefix == "=" else rf"`{prefix}\.(\w+)"
    return {
        name: f"Where PyTorch has {theirs}, autonn has {ours}."
        for theirs, ours in SPELLINGS.items()
        for name in re.findall(pattern, theirs)
    }


def missing_attribute(owner: str, prefix: str, name: str) -> AttributeError:
    """The error for `owner.name`, with our spelling if PyTorch has that name after `prefix`."""
    advice = _advice(prefix).get(name, "")
    if not advice and prefix == "torch" and name in np.__all__ and name[0] != "_":
        advice = f"Use np.{name}: NumPy's functions take tensors."
    return AttributeError(f"{owner} has no attribute {name!r}{advice and '. '}{advice}")


def missing_names(module: str, prefix: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for the module that PyTorch users know as `prefix`."""

    def fail(name: str) -> NoReturn:
        raise missing_attribute(f"module {module!r}", prefix, name)

    return fail


def teaches_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have `function` answer `dim=` and PyTorch's other keywords with our spelling."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if kwargs and (found := [name for name in _advice("=") if name in kwargs]):
            names = " and ".join(f"{name}=" for name in found)
            advice = " ".join(_advice("=")[name] for name in found)
            raise TypeError(f"Unexpected {names} in this call. {advice}")
        return function(*args, **kwargs)

    return call


class _Missing:
    """An attribute that is not there, and says what to use. A class with a `__getattr__` in its
    place would look all its other attributes up more slowly."""

    def __init__(self, prefix: str, name: str) -> None:
        self.prefix, self.name = prefix, name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise missing_attribute(owner.__name__, self.prefix, self.name)


class _Unsettable(_Missing):
    def __set__(self, instance: object, value: object) -> NoReturn:
        self.__get__(instance, type(instance))


def _names_present(thing: object) -> list[str]:
    """`dir`, without the missing attributes, so that an editor does not offer them."""
    names = object.__dir__(thing)
    return [name for name in names if not isinstance(getattr_static(thing, name, None), _Missing)]


def teaches(prefix: str) -> Callable[[Class], Class]:
    """Give a class a helpful error for each attribute after `prefix` that it lacks."""

    def decorate(kind: Class) -> Class:
        for name in _advice(prefix):
            if not hasattr(kind, name):
                setattr(kind, name, (_Unsettable if name == "data" else _Missing)(prefix, name))
        kind.__dir__ = _names_present  # type: ignore[method-assign, assignment]
        return kind

    return decorate


# The functions behind the methods that NumPy has no function for. `autonn.nn` fills this in.
ACTIVATIONS: dict[str, Callable[..., Any]] = {}


def _calling(name: str) -> Callable[..., Any]:
    """A method that calls the function `name` on the tensor."""

    def method(self: object, *args: object, **kwargs: object) -> Any:
        return (ACTIVATIONS.get(name) or getattr(np, name))(self, *args, **kwargs)

    method.__doc__ = f"The same as `{'np' if hasattr(np, name) else 'an'}.{name}`."
    return teaches_keywords(method)


@teaches("t")
class Spellings(ArrayMethods):
    """An ndarray's methods, and those of PyTorch's that contradict none of them.

    So `t.exp()` and `t.softmax(1)` work, and `t.view(-1)` raises an error that names `reshape`.
    """

    __slots__ = ()

    device = "cpu"  # as an ndarray's

    abs, sign, pow = _calling("abs"), _calling("sign"), _calling("pow")
    exp, expm1, log, log1p = map(_calling, ("exp", "expm1", "log", "log1p"))
    sqrt, square, sin, cos, tanh = map(_calling, ("sqrt", "square", "sin", "cos", "tanh"))
    sigmoid, relu = _calling("sigmoid"), _calling("relu")
    softmax, log_softmax, logsumexp = map(_calling, ("softmax", "log_softmax", "logsumexp"))


for _name in (
    "all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "flatten", "max", "mean",
    "min", "prod", "sort", "squeeze", "std", "sum", "var",
):  # fmt: skip
    setattr(Spellings, _name, teaches_keywords(getattr(ArrayMethods, _name)))
