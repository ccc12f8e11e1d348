"""`from_torch`: a PyTorch function or module as an op. PyTorch is imported on first use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.testing.foreign.op import Call, Foreign, Native, name_of
from autonn.testing.isolation import turn
from autonn.testing.verdict import VERDICTS, NotChecked


def from_torch(f: Callable[..., Any]) -> Foreign:
    """An op that computes `f` with PyTorch, and differentiates it by PyTorch's rules.

    `f` is a function, a `torch.autograd.Function` or its `apply`, or a `torch.nn.Module`.
    The op has copies of a module's parameters, which `gradcheck` checks by name:

        an.testing.gradcheck(an.testing.from_torch(torch.nn.Linear(3, 2)), np.ones((4, 3)))
    """
    import torch

    is_class = isinstance(f, type) and issubclass(f, torch.autograd.Function)
    return Torch(f.apply if is_class else f)  # type: ignore[attr-defined]


class Torch(Foreign):
    def __init__(self, function: Callable[..., Any]) -> None:
        import torch

        owner = getattr(function, "__self__", None)
        is_apply = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
        name = name_of(owner if is_apply else function)
        super().__init__(function, name, f"an.testing.from_torch({name})")
        self.__wrapped__ = owner if is_apply else function
        self.module: Any = function if isinstance(function, torch.nn.Module) else None
        originals = dict(self.module.named_parameters()) if self.module is not None else {}
        self.copied = {name: p.detach().clone() for name, p in originals.items()}
        self.own = [
            (name, Tensor(self.to_numpy(p), p.requires_grad, name=name))
            for name, p in originals.items()
        ]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Our copies of the module's parameters, which get the gradients."""
        for name, parameter in self.module.named_parameters() if self.own else ():
            if not self.copied[name].to(parameter).equal(parameter):
                raise RuntimeError(f"{name} has changed since from_torch copied it. Call it again.")
        return self.own

    @contextmanager
    def running(self, seed: int, precision: np.dtype[Any]) -> Iterator[None]:
        import torch

        with turn, torch.inference_mode(False), torch.enable_grad():
            default, state = torch.get_default_dtype(), torch.get_rng_state()
            try:
                torch.set_default_dtype(getattr(torch, precision.name))  # for torch.zeros(n)
                torch.default_generator.manual_seed(seed)
                yield
            finally:
                torch.set_default_dtype(default)
                torch.set_rng_state(state)

    def to_native(self, array: Array) -> Native:
        import torch

        return torch.from_numpy(array)

    def to_numpy(self, result: Native) -> Array:
        import torch

        tensor = torch.as_tensor(result)
        is_half = tensor.dtype is torch.bfloat16  # which NumPy lacks
        return np.array((tensor.float() if is_half else tensor).numpy(force=True))

    def compute(
        self, args: list[Native], kwargs: dict[str, Native], parameters: dict[str, Native]
    ) -> Any:
        import torch

        if self.module is None:
            return self.function(*args, **kwargs)
        buffers = {  # copies, since batch norm changes them
            name: x.to(torch.get_default_dtype() if x.is_floating_point() else x.dtype, copy=True)
            for name, x in self.module.named_buffers()
        }
        return torch.func.functional_call(self.module, parameters | buffers, tuple(args), kwargs)

    def pull(
        self, call: Call, operands: list[Native], gs: list[Native]
    ) -> tuple[list[Native], list[Native]]:
        import torch

        wanted = [operands[i].requires_grad_() for i in call.wanted]
        results = self.evaluate(call, operands)
        pairs = [
            (result, g.to(result.dtype))
            for result, g in zip(results, gs, strict=True)
            if isinstance(result, torch.Tensor) and result.requires_grad
        ]
        if not pairs:
            return results, list(map(torch.zeros_like, wanted))
        outputs, seeds = zip(*pairs, strict=True)
        is_recorded = any(g.requires_grad for g in gs)  # for a derivative of higher order
        for node in _custom_nodes(outputs) if is_recorded else ():
            _require_differentiable(node)
        try:
            found = torch.autograd.grad(
                outputs, wanted, seeds, create_graph=is_recorded, materialize_grads=True
            )
        except VERDICTS:
            raise
        except (RuntimeError, TypeError) as error:
            if not (is_recorded or call.inner):
                raise
            raise NotChecked(f"PyTorch cannot differentiate its backward pass: {error}") from error
        return results, list(found)


def _custom_nodes(outputs: Sequence[Native]) -> list[Native]:
    """The nodes of PyTorch's graph that belong to a `torch.autograd.Function`."""
    nodes, seen = [output.grad_fn for output in outputs], set()
    for node in nodes:
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [source for source, _ in node.next_functions]
    return [node for node in seen if hasattr(node, "saved_tensors")]


def _require_differentiable(node: Native) -> None:
    """PyTorch takes whatever is off its graph for a constant, and says nothing."""
    import torch

    name = type(node).__name__.removesuffix("Backward")
    for kept in leaves([node.saved_tensors, vars(node)]):
        is_array = isinstance(kept, torch.Tensor | np.ndarray)
        if is_array and not getattr(kept, "requires_grad", False):
            tensor = torch.as_tensor(kept)
            if tensor.is_floating_point() or tensor.is_complex():
                raise NotChecked(
                    f"The backward of {name} uses values that forward computed off the graph."
                )

    def check(gradients: Sequence[Native], _: object) -> None:
        for gradient in (each for each in gradients if each is not None and each.any()):
            if not gradient.requires_grad or type(gradient.grad_fn).__name__ == "Error":
                raise NotChecked(f"The backward of {name} is not differentiable.")

    node.register_hook(check)
