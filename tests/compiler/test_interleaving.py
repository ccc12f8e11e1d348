"""A state machine: any order of compiled steps, eager steps, edits, saving and loading."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import autonn as an
from autonn import nn, optim
from autonn.ops import random
from tests.compiler.twins import assert_alike, described

SEEDS = st.integers(0, 3)


class Trainer:
    def __init__(self):
        layers = (
            nn.Linear(3, 5, dtype=float),
            nn.Tanh(),
            nn.Dropout(0.25),
            nn.Linear(5, 3, dtype=float),
        )
        self.model = nn.Sequential(*layers)
        self.opt = optim.SGD(self.model.parameters(), 0.1, momentum=0.5)
        self.scale, self.shift = 1.0, np.zeros(3)

    def eager(self, x, labels):
        self.opt.zero_grad()
        loss = nn.cross_entropy(self.model(x + self.shift), labels) * self.scale
        loss.backward()
        self.opt.step()
        return loss

    def compile(self, jit):
        self.step = jit(self.eager)
        return self


def batch(rows, seed):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(rows, 3)), generator.integers(3, size=rows)


class Twins(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory, self.is_saved, self.kept = tempfile.TemporaryDirectory(), False, []
        ours = Trainer()
        self.twins = copy.deepcopy(ours).compile(lambda f: f), ours.compile(an.jit)

    def teardown(self):
        self.directory.cleanup()

    def both(self, action):
        """Do the same to each twin, with the same random draws."""
        start, results, ends = random.get_state(), [], []
        for twin in self.twins:
            random.set_state(start)
            results.append(action(twin))
            ends.append(random.get_state())
        assert ends[0] == ends[1]
        self.kept.append(results)

    def path(self, twin):
        return Path(self.directory.name, f"{self.twins.index(twin)}.safetensors")

    @rule(rows=st.sampled_from([4, 4, 4, 7]), seed=SEEDS, count=st.integers(1, 4))
    def compiled_steps(self, rows, seed, count):
        for _ in range(count):
            self.both(lambda twin: twin.step(*batch(rows, seed)))

    @rule(seed=SEEDS)
    def eager_step(self, seed):
        self.both(lambda twin: twin.eager(*batch(4, seed)))

    @rule()
    def failed_step(self):
        def fail(twin):
            with pytest.raises((IndexError, ValueError)) as caught:
                twin.step(batch(4, 0)[0], np.array([0, 1, 3, 0]))
            twin.opt.zero_grad()
            an.seed(0)  # a first call that fails gives its draws back
            return caught.type

        self.both(fail)

    @rule(name=st.sampled_from(["lr", "schedule", "momentum", "optimiser"]), x=st.floats(0.01, 0.5))
    def edit_the_optimiser(self, name, x):
        def edit(twin):
            if name == "momentum":
                twin.opt.param_groups[0]["momentum"] = x
            elif name == "optimiser":
                twin.opt = optim.SGD(twin.model.parameters(), x, momentum=0.9, nesterov=True)
            else:
                twin.opt.lr = x if name == "lr" else optim.cosine(x, 10)

        self.both(edit)

    @rule(
        name=st.sampled_from(["mode", "freeze", "assign", "layer", "scale", "shift"]),
        x=st.floats(0, 1),
    )
    def edit_the_model(self, name, x):
        def edit(twin):
            model = twin.model
            edits = {
                "mode": lambda: model.train(not model.training),
                "freeze": lambda: setattr(model[0].bias, "requires_grad", x < 0.5),
                "assign": lambda: model[3].weight.assign(x),
                "layer": lambda: model.__setitem__(1, nn.Sigmoid() if x < 0.5 else nn.Tanh()),
                "scale": lambda: setattr(twin, "scale", x),
                "shift": lambda: twin.shift.fill(x),
            }
            edits[name]()

        self.both(edit)

    @rule()
    def save(self):
        self.both(lambda twin: an.save(self.path(twin), twin.model, twin.opt))
        self.both(lambda twin: pickle.loads(pickle.dumps(twin.model)).state_dict())
        self.is_saved = True

    @precondition(lambda self: self.is_saved)
    @rule()
    def load(self):
        self.both(lambda twin: an.load(self.path(twin), twin.model, twin.opt))

    @rule()
    def look(self):
        self.both(lambda twin: [(p.numpy(), p.grad) for p in twin.model.parameters()])

    @invariant()
    def the_twins_agree_and_nothing_was_overwritten(self):
        states = [twin.model.state_dict() for twin in self.twins]
        for expected, found in [states, *self.kept[-6:]]:
            assert_alike(described(found), described(expected))


@pytest.mark.usefixtures("machine")
@pytest.mark.filterwarnings("ignore:eager keeps being compiled")
def test_a_compiled_trainer_stays_with_its_eager_twin():
    count = max(1, settings().max_examples // 33)
    run_state_machine_as_test(Twins, settings=settings(max_examples=count, stateful_step_count=25))
