"""PyTorch's side of each race."""

import itertools

import functions
import modules
import safetensors.torch
import torch
from timing import Job, storing
from torch import nn
from workloads import RATES, Pinn


def converted(array):
    tensor = torch.from_numpy(array)
    return tensor.to(memory_format=torch.channels_last) if array.ndim == 4 else tensor


def prepare(workload):
    """The model, and an endless supply of batches that are already converted."""
    model = modules.build(workload, nn, nn.functional, getattr(torch, workload.dtype))
    for parameter, array in workload.first_values(model):
        parameter.data = torch.from_numpy(array)
    batches = [tuple(map(converted, batch)) for batch in workload.batches()]
    model.to(memory_format=torch.channels_last)  # which speeds up convolution and pooling
    return model, itertools.cycle(batches)


def second_derivative(model, x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.sum(), x, create_graph=True)[0]


def step(workload, fused=True, compiled=False):
    model, batches = prepare(workload)
    kind, cost = workload.optimizer, getattr(nn.functional, workload.loss)
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr=RATES[kind], fused=fused)
    predict = (lambda x: second_derivative(model, x)) if isinstance(workload, Pinn) else model
    if compiled:
        predict = torch.compile(predict)

    def run():
        x, y = next(batches)
        optimizer.zero_grad()
        loss = cost(predict(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return Job(run, read=torch.Tensor.item, checks=workload.checked_steps)


def infer(workload):
    model, batches = prepare(workload)
    x, _ = next(batches)
    model.eval()

    def run():
        with torch.inference_mode():
            return model(x)

    return Job(run, read=torch.Tensor.numpy)


def store(workload, action, use_safetensors):
    model, _ = prepare(workload)
    save, load = torch.save, torch.load
    if use_safetensors:
        save, load = safetensors.torch.save_file, safetensors.torch.load_file
    return storing(
        action,
        model,
        save=lambda path: save(model.state_dict(), path),
        load=lambda path: model.load_state_dict(load(path)),
    )


def chain():
    def run():
        x = torch.tensor(0.99, dtype=torch.float64, requires_grad=True)
        functions.chain(x).backward()
        return x.grad.item()

    return Job(run)


def gradcheck(workload):
    x, y = map(torch.from_numpy, workload.batches(1)[0])
    inputs = [torch.tensor(a, requires_grad=True) for a in itertools.chain(*workload.weights())]
    cost = functions.network_cost(torch.tanh, x, y)
    return Job(lambda: torch.autograd.gradcheck(cost, inputs), read=lambda _: cost(*inputs).item())
