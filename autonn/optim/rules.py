"""The update rules, which are PyTorch's. Each is plain array arithmetic, eager or compiled."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.types import Array
from autonn.optim.checks import checked_number
from autonn.optim.optimizer import Optimizer, Parameters
from autonn.optim.schedules import Rate

# Behind a dead unit the gradient is zero, so its averages decay into denormal numbers, and stay
# there. Arithmetic on those is many times slower. The two functions below stop short of them.


def _average(old: Array, decay: float, term: Array) -> Array:
    """`decay * old + term`, rounded to a multiple of 1e-31 in float32, or 1e-287 in float64."""
    nudge = 2.0**-80 if old.itemsize < 8 else 2.0**-900
    new = decay * old + term
    new += nudge
    new -= nudge
    return new


def _mean_square(old: Array, decay: float, gradient: Array) -> Array:
    """`decay * old + (1 - decay) * gradient²`, plus four times the least normal number."""
    new = decay * old + (1 - decay) * gradient * gradient
    new += 2.0**-124 if old.itemsize < 8 else 2.0**-1020
    return new


class _SGDRule(NamedTuple):
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    def checked(self) -> "_SGDRule":
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov=True needs a momentum above 0, and no dampening.")
        return _checked(self, "momentum", "dampening", "weight_decay")

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        if not (self.momentum and self.dampening):
            return {"momentum_buffer": 0} if self.momentum else {}
        # Dampening spares the first step. If it is switched on later, that step is over.
        has_stepped = "momentum_buffer" in kept and kept["momentum_buffer"].numpy().any()
        return {"step": int(has_stepped), "momentum_buffer": 0}

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * value
        if not state:
            return [value - rate * gradient]
        *counts, velocity = state
        if self.dampening:
            gradient = gradient * (1 - self.dampening * (counts[0] > 0)).astype(value.dtype)
        velocity = _average(velocity, self.momentum, gradient)
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return [value - rate * direction, *[count + 1 for count in counts], velocity]


class SGD(Optimizer):
    """Gradient descent: each step subtracts `lr` times the gradient, or its running sum.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.SGD([w], lr=0.1)
    >>> (w * w).backward()
    >>> opt.step()
    >>> w.item()
    0.8
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 0.001,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        rule = _SGDRule(momentum, dampening, weight_decay, nesterov)
        super().__init__(params, lr, rule=rule)


class _AdamRule(NamedTuple):
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool
    decoupled_weight_decay: bool

    def checked(self) -> "_AdamRule":
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas is a pair, such as (0.9, 0.999), not {self.betas!r}.")
        first, second = (checked_number("Each of betas", beta, below=1) for beta in self.betas)
        return _checked(self, "eps", "weight_decay")._replace(betas=(first, second))

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        names = ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.amsgrad]
        return dict.fromkeys(names, 0)

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        (beta1, beta2), (count, mean, square, *peaks) = self.betas, state
        # Both averages start at zero, and so fall short by a factor of 1 - beta**count.
        count = count + 1
        root = np.sqrt(1 - beta2**count)
        size = (rate * root / (1 - beta1**count)).astype(value.dtype)
        eps = (self.eps * root).astype(value.dtype)
        if self.weight_decay and self.decoupled_weight_decay:
            value = value * (1 - rate * self.weight_decay)
        elif self.weight_decay:
            gradient = gradient + self.weight_decay * value
        mean = _average(mean, beta1, (1 - beta1) * gradient)
        square = _mean_square(square, beta2, gradient)
        peaks = [np.maximum(peak, square) for peak in peaks]
        spread = np.sqrt(peaks[0] if peaks else square) + eps
        return [value - size * (mean / spread), count, mean, square, *peaks]


class Adam(Optimizer):
    """Steps along the gradient's running mean, divided by its running root mean square.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.Adam([w], lr=0.1)
    >>> (1000 * w).backward()
    >>> opt.step()
    >>> round(w.item(), 6)
    0.9
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        decoupled_weight_decay: bool = False,
    ) -> None:
        rule = _AdamRule(betas, eps, weight_decay, amsgrad, decoupled_weight_decay)
        super().__init__(params, lr, rule=rule)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and is no part of the gradient.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.AdamW([w], lr=0.1, weight_decay=0.5)
    >>> (0 * w).backward()
    >>> opt.step()
    >>> w.item()
    0.95
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True)


class _RMSpropRule(NamedTuple):
    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool

    def checked(self) -> "_RMSpropRule":
        checked_number("alpha", self.alpha, below=1)
        return _checked(self, "alpha", "eps", "weight_decay", "momentum")

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        optional = ["grad_avg"] * self.centered + ["momentum_buffer"] * (self.momentum > 0)
        return dict.fromkeys(["square_avg", *optional], 0)

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * value
        variance = _mean_square(state[0], self.alpha, gradient)
        new_state = [variance]
        if self.centered:
            mean = _average(state[1], self.alpha, (1 - self.alpha) * gradient)
            new_state.append(mean)
            variance = np.maximum(variance - mean * mean, 0)  # rounding may take it below zero
        direction = gradient / (np.sqrt(variance) + self.eps)
        if self.momentum:
            direction = _average(state[-1], self.momentum, direction)
            new_state.append(direction)
        return [value - rate * direction, *new_state]


class RMSprop(Optimizer):
    """Steps along the gradient, divided by its running root mean square.

    With `centered=True` it divides by the running standard deviation.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.RMSprop([w], lr=0.01)
    >>> (1000 * w).backward()
    >>> opt.step()
    >>> round(w.item(), 6)
    0.9
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        rule = _RMSpropRule(alpha, eps, weight_decay, momentum, centered)
        super().__init__(params, lr, rule=rule)


class _AdagradRule(NamedTuple):
    lr_decay: float
    weight_decay: float
    initial_accumulator_value: float
    eps: float

    def checked(self) -> "_AdagradRule":
        return _checked(self, *self._fields)

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        return {"step": 0, "sum": self.initial_accumulator_value}

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        count, total = state
        if self.weight_decay:
            gradient = gradient + self.weight_decay * value
        size = (rate / (1 + count * self.lr_decay)).astype(value.dtype)
        total = total + gradient * gradient
        return [value - size * (gradient / (np.sqrt(total) + self.eps)), count + 1, total]


class Adagrad(Optimizer):
    """Steps along the gradient, divided by the root of the sum of all its squares so far.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.Adagrad([w], lr=0.1)
    >>> (1000 * w).backward()
    >>> opt.step()
    >>> round(w.item(), 6)
    0.9
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 0.01,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        rule = _AdagradRule(lr_decay, weight_decay, initial_accumulator_value, eps)
        super().__init__(params, lr, rule=rule)


class _AdadeltaRule(NamedTuple):
    rho: float
    eps: float
    weight_decay: float

    def checked(self) -> "_AdadeltaRule":
        checked_number("rho", self.rho, below=1)
        return _checked(self, *self._fields)

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        square, step_square = state
        if self.weight_decay:
            gradient = gradient + self.weight_decay * value
        square = _mean_square(square, self.rho, gradient)
        step = np.sqrt(step_square + self.eps) / np.sqrt(square + self.eps) * gradient
        return [value - rate * step, square, _mean_square(step_square, self.rho, step)]


class Adadelta(Optimizer):
    """RMSprop whose steps also grow with the running root mean square of the earlier steps.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.Adadelta([w])
    >>> (1000 * w).backward()
    >>> opt.step()
    >>> round(w.item(), 4)
    0.9968
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, rule=_AdadeltaRule(rho, eps, weight_decay))


def _checked(rule: Any, *numbers: str) -> Any:
    """`rule` with these options as floats, and its flags as bools."""
    options = {name: checked_number(name, getattr(rule, name)) for name in numbers}
    flags = {name: bool(getattr(rule, name)) for name in rule._fields if name not in numbers}
    return rule._replace(**options, **flags)
