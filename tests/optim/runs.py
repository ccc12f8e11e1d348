"""Runs of the optimisers that are written once for autonn and PyTorch.

The tests compare with PyTorch's recorded results. With PyTorch installed, this writes those again:

    python -m tests.optim.runs
"""

import json
from pathlib import Path

import numpy as np

import autonn as an

RECORD = Path(__file__).with_name("pytorch_runs.json")


class Autonn:
    optim, parameter = an.optim, an.Parameter

    @staticmethod
    def one_cycle(opt, steps, **options):
        opt.lr = an.optim.one_cycle(0.1, steps, **options)
        return lambda loss: None

    @staticmethod
    def plateau(opt, **options):
        opt.lr = an.optim.plateau(opt.lr, **options)
        return opt.lr.step


def pytorch():
    import torch

    schedulers = torch.optim.lr_scheduler

    class PyTorch:
        optim = torch.optim

        @staticmethod
        def parameter(values):
            return torch.tensor(np.asarray(values), requires_grad=True)

        @staticmethod
        def one_cycle(opt, steps, **options):
            scheduler = schedulers.OneCycleLR(opt, 0.1, steps, cycle_momentum=False, **options)
            return lambda loss: scheduler.step()

        @staticmethod
        def plateau(opt, **options):
            return schedulers.ReduceLROnPlateau(opt, **options).step

    return PyTorch


def descent(kind, options, start=(0.5, -1.5, 2.0), changes=None, schedule=None):
    """Twelve steps. `changes` sets options before a given step, and one parameter joins late."""

    def run(library, wrap=lambda step: step):
        vector, late = library.parameter(start), library.parameter(0.7)
        opt = getattr(library.optim, kind)([vector, late], **options)
        report = schedule(library, opt) if schedule else lambda loss: None

        @wrap
        def step(uses_late):
            opt.zero_grad()
            error = vector * vector - (late if uses_late else 1.5)
            (error * error.conj() if np.iscomplexobj(start) else error**2).real.sum().backward()
            opt.step()

        for number, loss in enumerate([5, 4, 4, 4, 4.5, 3, 2.9999, 3, 3, 3, 3, 3]):
            for name, value in (changes or {}).get(number, {}).items():
                opt.param_groups[0][name] = value
            step(number > 4)
            report(loss)
        return [*vector.tolist(), late.item()]

    return run


def rosenbrock(start, steps=3, **options):
    """Gives the number of evaluations too, which shows that the same lengths were tried."""

    def run(library, wrap=lambda closure: closure):
        x, calls = library.parameter(start), []
        opt = library.optim.LBFGS([x], **options)

        @wrap
        def loss():
            opt.zero_grad()
            total = (10 * abs(x[1:] - x[:-1] ** 2) ** 2 + abs(1 - x[:-1]) ** 2).sum()
            total.backward()
            return total.detach()

        losses = [opt.step(lambda: calls.append(1) or loss()).item() for _ in range(steps)]
        return [*x.tolist(), *losses, len(calls)]

    return run


COMPLEX = (0.5 + 1j, -1.5 + 0.2j, 0.3 - 0.7j)
SGD = {"lr": 0.01, "momentum": 0.9}
WOLFE = {"line_search_fn": "strong_wolfe"}
RUNS = {
    "adagrad": descent("Adagrad", {"initial_accumulator_value": 2}),
    "adagrad, everything": descent(
        "Adagrad", {"lr": 0.3, "lr_decay": 0.1, "weight_decay": 0.2, "eps": 0.1}
    ),
    "adadelta": descent("Adadelta", {}),
    "adadelta, everything": descent(
        "Adadelta", {"lr": 0.5, "rho": 0.7, "eps": 0.01, "weight_decay": 0.2}
    ),
    "dampening from the start": descent("SGD", SGD | {"dampening": 0.5}),
    "dampening from later on": descent("SGD", SGD, changes={3: {"dampening": 0.5}}),
    "dampening with a pause": descent(
        "SGD", SGD | {"dampening": 0.5}, changes={2: {"dampening": 0}, 7: {"dampening": 0.3}}
    ),
    "momentum from later on": descent(
        "SGD", {"lr": 0.01, "dampening": 0.5}, changes={3: {"momentum": 0.8}}
    ),
    "one cycle": descent("Adam", {}, schedule=lambda library, opt: library.one_cycle(opt, 12)),
    "one cycle, everything": descent(
        "Adam", {}, schedule=lambda library, opt: library.one_cycle(
            opt, 13, pct_start=0.55, div_factor=4, final_div_factor=3
        ),
    ),
    "plateau": descent(
        "Adam", {"lr": 0.1}, schedule=lambda library, opt: library.plateau(opt, patience=1)
    ),
    "plateau, everything": descent(
        "Adam", {"lr": 0.1}, schedule=lambda library, opt: library.plateau(
            opt, factor=0.5, patience=0, threshold=0.3, cooldown=2, min_lr=0.02
        ),
    ),
    "lbfgs": rosenbrock([-1.2, 1.0, 0.5], lr=0.2, max_iter=5),
    "lbfgs, short memory": rosenbrock([0.3, 0.1, 0.5], lr=0.5, max_eval=4, history_size=2),
    "lbfgs, line search": rosenbrock([-1.2, 1.0, 0.5], max_iter=6, **WOLFE),
    "lbfgs, far too long": rosenbrock([-3.0, 2.0, 4.0], lr=300, max_iter=4, max_eval=30, **WOLFE),
    "lbfgs, far too short": rosenbrock([2.0, -1.0], lr=1e-4, max_iter=4, max_eval=9, **WOLFE),
    "lbfgs, to the end": rosenbrock([-1.2, 1.0], steps=4, **WOLFE),
    "complex, sgd": descent("SGD", SGD | {"dampening": 0.2, "weight_decay": 0.1}, COMPLEX),
    "complex, adam": descent("AdamW", {"lr": 0.1, "amsgrad": True}, COMPLEX),
    "complex, rmsprop": descent("RMSprop", {"centered": True, "momentum": 0.5}, COMPLEX),
    "complex, adagrad": descent("Adagrad", {"initial_accumulator_value": 0.5}, COMPLEX),
    "complex, adadelta": descent("Adadelta", {}, COMPLEX),
    "complex, lbfgs": rosenbrock(COMPLEX, max_iter=4, **WOLFE),
}  # fmt: skip


def as_reals(numbers):
    return np.array(numbers, complex).view(float).tolist()


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(as_reals(run(pytorch())))}' for name, run in RUNS.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
