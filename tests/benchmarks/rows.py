"""Everything that is measured, by name, with its goals."""

from dataclasses import dataclass, replace

import functions
import science
from real_models import REAL_MODELS, REAL_NEIGHBOURS
from workloads import MSE, NEIGHBOURS, WORKLOADS, Dense


@dataclass
class Race:
    about: object  # a workload, or a few words
    entrants: dict  # as timing.race takes them
    goals: dict  # {(ours, *peers): times as fast as the faster peer, or None to just compare}
    duration: float = 0.1  # of a turn, in seconds
    tolerance: float = 1e-4


# For a compiled step against the faster peer.
STEP_GOALS = {
    "xor": 10, "iris": 10, "digits": 5, "mnist": 2, "wide": 1.2, "cnn": 8, "transformer": 2.5,
    "rnn": 8, "pinn": 5,
}  # fmt: skip

# Batches in the data set, and epochs enough to outlast our compiling. The peers need fewer.
FITS = {"xor": (1, 1_000_000), "iris": (1, 300_000), "digits": (56, 800), "mnist": (100, 25)}


def small_model(workload, goal):
    # Fused Adam is always the faster. For SGD it depends on the network.
    fusing = (True, False) if workload.optimizer == "SGD" else (True,)
    entrants = {
        "compiled": [("with_autonn.step", workload, True)],
        "eager": [("with_autonn.step", workload, False)],
        "PyTorch": [("with_torch.step", workload, fused) for fused in fusing],
        "JAX": [("with_jax.step", workload, asynchronous) for asynchronous in (False, True)],
    }
    goals = {("compiled", "PyTorch", "JAX"): goal, ("eager", "PyTorch"): None}
    return Race(workload, entrants, goals, 0.2)


def real_models():
    for prefix, workloads in ("real", REAL_MODELS), ("real-odd", REAL_NEIGHBOURS):
        for name, workload in workloads.items():
            entrants = {
                "compiled": [("with_autonn.step", workload, True)],
                "PyTorch": [("with_torch.step", workload)],
            }
            goals = {("compiled", "PyTorch"): 1.5 if name == "resnet18" else 2}
            yield f"{prefix}/{name}", Race(workload, entrants, goals, 0.5, tolerance=1e-3)


def against_torch_compile():
    """These are rows of their own, since torch.compile needs a C++ compiler, and minutes."""
    for name, workload in REAL_MODELS.items():
        entrants = {
            "compiled": [("with_autonn.step", workload, True)],
            "torch.compile": [("with_torch.step", workload, True, True)],
        }
        goals = {("compiled", "torch.compile"): None}
        yield f"torch.compile/{name}", Race(workload, entrants, goals, 0.5, tolerance=1e-3)


def predictions():
    one_image = replace(REAL_MODELS["resnet18"], batch=1)
    small = {name: WORKLOADS[name] for name in ("digits", "mnist", "cnn")}
    for name, workload in (REAL_MODELS | {"resnet18": one_image} | small).items():
        entrants = {
            "an.predict": [("with_autonn.predict", workload)],
            "PyTorch": [("with_torch.infer", workload)],
        }
        goals = {("an.predict", "PyTorch"): None if name in small else 2}
        yield f"predict/{name}", Race(workload, entrants, goals, 0.3)


def fit(name, batches, epochs):
    workload = WORKLOADS[name]
    entrants = {
        "autonn": [("with_autonn.fit", workload, batches, epochs)],
        "lax.scan": [("with_jax.fit", workload, batches, epochs // 5)],
    }
    goals = {("autonn", "lax.scan"): None if name == "mnist" else 2}
    if workload.loss == "cross_entropy":
        entrants["MLPClassifier"] = [("with_sklearn.fit", workload, batches, 5)]
        goals["autonn", "MLPClassifier"] = 4
    # The tolerance is wider, since rounding has two epochs to grow in.
    return Race(f"{batches * workload.batch:,} rows", entrants, goals, tolerance=1e-3)


def duel(about, task, arguments, peers, goal):
    """A race of with_autonn's `task` against that of each peer."""
    modules = {"autonn": "autonn", "PyTorch": "torch"}
    entrants = {
        label: [(f"with_{modules.get(label, label)}.{task}", *arguments)]
        for label in ("autonn", *peers)
    }
    return Race(about, entrants, {("autonn", *peers): goal})


def steps():
    for prefix, workloads in ("step", WORKLOADS), ("odd", NEIGHBOURS):
        for name, workload in workloads.items():
            yield f"{prefix}/{name}", small_model(workload, STEP_GOALS[name])


def sciences():
    for workload, goal in science.GOALS.items():
        unrolls = (1, 4) if workload in science.LOOPS else (1,)
        entrants = {
            "compiled": [("science.with_autonn", workload)],
            "JAX": [("science.with_jax", workload, unroll) for unroll in unrolls],
        }
        race = Race(workload.__doc__.rstrip("."), entrants, {("compiled", "JAX"): goal}, 0.2, 1e-8)
        yield f"science/{workload.__name__}", race


def transforms():
    for problem, most in (functions.rosenbrock, 1_000_000), (functions.logistic, 1_000):
        for name, large in ("grad", most), ("jacobian", 200), ("hessian", 200):
            for label, size in ("small", 10), ("large", large):
                goal = 10 if size == 200 else None
                case = name, problem, size
                race = duel(f"{size:,} inputs", "transform", case, ["autograd"], goal)
                yield f"transform/{name}/{problem.__name__}/{label}", race


def store(action, workload):
    entrants = {
        "autonn": [("with_autonn.store", workload, action)],
        "PyTorch": [("with_torch.store", workload, action, safe) for safe in (False, True)],
    }
    return Race(workload.outline(), entrants, {("autonn", "PyTorch"): None})


CHECKED = Dense((20, 40, 4), batch=16, activation="tanh", dtype="float64", **MSE)

RACES = {
    **dict(real_models()),
    **dict(against_torch_compile()),
    **dict(predictions()),
    **dict(steps()),
    **dict(sciences()),
    **{f"fit/{name}": fit(name, *sizes) for name, sizes in FITS.items()},
    "eager/chain": duel("300 scalar ops", "chain", (), ["PyTorch", "micrograd"], None),
    "eager/gradcheck": duel("1,004 parameters", "gradcheck", (CHECKED,), ["PyTorch"], 2),
    **dict(transforms()),
    **{
        f"file/{action}/{name}": store(action, WORKLOADS[name])
        for action in ("save", "load")
        for name in ("digits", "transformer", "wide")
    },
}

# What grows, for each action, and its smaller size.
GROWTH = {
    "backward": {"ops": 20_000, "rows": 5_000},
    "draw": {"ops": 1_000, "rows": 5_000},
    "explain": {"ops": 1_000, "rows": 5_000},
    "compile": {"steps": 10, "layers": 2, "rows": 500},
    "fit": {"batches": 1_000},
    "vmap": {"rows": 500},
    "scan": {"steps": 200},
    "export": {"layers": 4},
    "page": {"layers": 4},
}

# Each of these is a call, made in a process of its own.
LIMITS = {
    "import": ("limits.importing",),
    "lstm": ("limits.long_sequence",),
    "long/compiled": ("limits.long_run", True),
    "long/eager": ("limits.long_run", False),
    **{
        f"growth/{action}/{unit}": ("limits.growth", action, unit, size)
        for action, sizes in GROWTH.items()
        for unit, size in sizes.items()
    },
}
