"""autonn's side of each race. It gets NumPy arrays, and makes all of its checks on every call."""

import collections
import functools
import itertools

import functions
import modules
import numpy as np
from timing import Job, fitting, storing
from workloads import RATES, Pinn

import autonn as an
from autonn import nn, optim


def prepare(workload):
    model = modules.build(workload, nn, nn.functional, workload.dtype)
    for parameter, array in workload.first_values(model):
        parameter.assign(array)
    kind = workload.optimizer
    return model, getattr(optim, kind)(model.parameters(), lr=RATES[kind])


def second_derivative(model, x):
    x = an.Tensor(x, requires_grad=True)
    (slope,) = an.gradients(model(x).sum(), [x], create_graph=True)
    return an.gradients(slope.sum(), [x], create_graph=True)[0]


def trainer(workload, model, optimizer, compiled):
    """A function that takes one training step, on the next batch."""
    cost = getattr(nn, workload.loss)
    predict = (lambda x: second_derivative(model, x)) if isinstance(workload, Pinn) else model

    def train(x, y):
        optimizer.zero_grad()
        loss = cost(predict(x), y)
        loss.backward()
        optimizer.step()
        return loss

    batches = itertools.cycle(workload.batches())
    return itertools.starmap(an.jit(train, strict=True) if compiled else train, batches).__next__


def step(workload, compiled):
    train, held = trainer(workload, *prepare(workload), compiled), collections.deque(maxlen=4)

    def run():
        held.append(loss := train())  # as a user who keeps the last few losses does
        return loss

    return Job(run, read=an.Tensor.item, checks=workload.checked_steps)


def predict(workload):
    model, x = prepare(workload)[0].eval(), workload.batches(1)[0][0]
    return Job(functools.partial(an.predict, model, x))


def fit(workload, batches, epochs):
    x, y = workload.data_set(batches)

    def train(epochs):
        model, optimizer = prepare(workload)
        return an.fit(
            model, x, y, loss=getattr(nn, workload.loss), optimizer=optimizer, epochs=epochs,
            batch_size=workload.batch, shuffle=False, progress=False,
        ).loss  # fmt: skip

    return fitting(train, batches, epochs)


def store(workload, action):
    model, _ = prepare(workload)
    return storing(
        action,
        model,
        save=lambda path: an.save(path, model),
        load=lambda path: an.load(path, model),
    )


def chain():
    def run():
        x = an.Tensor(0.99, requires_grad=True)
        functions.chain(x).backward()
        return x.grad.item()

    return Job(run)


def transform(*case):
    return Job(functions.derivative(an, np, *case))


def gradcheck(workload):
    inputs = list(itertools.chain(*workload.weights()))
    cost = functions.network_cost(np.tanh, *workload.batches(1)[0])
    return Job(lambda: an.testing.gradcheck(cost, *inputs), read=lambda _: cost(*inputs))
