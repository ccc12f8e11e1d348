"""`from_jax`: a JAX function as an op. JAX is imported on first use."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from autonn.core.types import Array
from autonn.testing.foreign.op import Call, Foreign, Native, name_of
from autonn.testing.verdict import NotChecked


def from_jax(f: Callable[..., Any]) -> Foreign:
    """An op that computes `f` with JAX, and differentiates it by JAX's rules, custom ones too.

    It switches float64 on for its own calls only:

        an.testing.check_op(an.testing.from_jax(jax.nn.softplus))
    """
    import jax  # noqa: F401 - if it is missing, say so now

    return Jax(f, name_of(f), f"an.testing.from_jax({name_of(f)})")


class Jax(Foreign):
    def running(self, seed: int, precision: np.dtype[Any]) -> AbstractContextManager[object]:
        import jax

        return jax.enable_x64(precision == np.float64)

    def to_native(self, array: Array) -> Native:
        import jax

        return jax.device_put(array)

    def pull(
        self, call: Call, operands: list[Native], gs: list[Native]
    ) -> tuple[list[Native], list[Native]]:
        import jax
        import jax.numpy as jnp

        def function(*wanted: Native) -> tuple[dict[int, Native], list[Native]]:
            moved = dict(enumerate(operands)) | dict(zip(call.wanted, wanted, strict=True))
            results = list(map(jnp.asarray, self.evaluate(call, list(moved.values()))))
            return {i: x for i, x in enumerate(results) if x.dtype.kind in "fc"}, results

        try:
            outputs, vjp, results = jax.vjp(
                function, *(operands[i] for i in call.wanted), has_aux=True
            )
            # JAX's gradients are the conjugates of ours.
            found = vjp({i: gs[i].conj().astype(output.dtype) for i, output in outputs.items()})
        except (ValueError, TypeError, NotImplementedError) as error:
            if not call.inner:
                raise
            reason = str(error).partition("\n")[0]
            raise NotChecked(f"JAX cannot differentiate its backward pass: {reason}") from error
        return results, [gradient.conj() for gradient in found]
