"""One training step in each library, in its best form.

Each function returns `step`, which gives the loss, and `wait`, which lets queued work finish.
Run as a script, this file times one library on one workload and prints the result as JSON.
"""

import functools
import json
import sys
import time

from workloads import RATE, WORKLOADS


def autonn_step(workload, compiled):
    import autonn as an
    from autonn import nn, optim

    x, y, layers = workload.arrays()
    model = nn.MLP(workload.sizes, workload.activation, workload.activation, dtype=workload.dtype)
    for layer, (weight, bias) in zip(model[::2], layers, strict=True):
        layer.weight.assign(weight)
        layer.bias.assign(bias)
    opt = optim.SGD(model.parameters(), lr=RATE)

    def train(x, y):
        opt.zero_grad()
        loss = nn.mse_loss(model(x), y)
        loss.backward()
        opt.step()
        return loss

    train = an.jit(train) if compiled else train
    return lambda: train(x, y), lambda: None


def torch_step(workload, fused):
    import torch
    from torch import nn

    x, y, layers = workload.arrays()
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    activation = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}[workload.activation]
    model = nn.Sequential()
    for weight, bias in layers:
        linear = nn.Linear(*weight.shape[::-1])
        linear.weight.data, linear.bias.data = torch.from_numpy(weight), torch.from_numpy(bias)
        model.extend([linear, activation()])
    opt = torch.optim.SGD(model.parameters(), lr=RATE, fused=fused)

    def step():
        opt.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step, lambda: None


def jax_step(workload, asynchronous):
    import jax

    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    x, y, layers = workload.arrays()
    x, y, params = jax.device_put((x, y, [(weight.T.copy(), bias) for weight, bias in layers]))

    def cost(params, a, y):
        for weight, bias in params:
            a = getattr(jax.nn, workload.activation)(a @ weight + bias)
        return ((a - y) ** 2).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def train(params, x, y):
        loss, gradients = jax.value_and_grad(cost)(params, x, y)
        return jax.tree.map(lambda p, g: p - RATE * g, params, gradients), loss

    def step():
        nonlocal params
        params, loss = train(params, x, y)
        return loss

    return step, lambda: jax.block_until_ready(params)


# A library that has several forms is credited with the fastest.
CONTESTANTS = {
    "compiled": [functools.partial(autonn_step, compiled=True)],
    "eager": [functools.partial(autonn_step, compiled=False)],
    "PyTorch": [functools.partial(torch_step, fused=fused) for fused in (False, True)],
    "JAX": [functools.partial(jax_step, asynchronous=choice) for choice in (False, True)],
}


def measure(step, wait):
    def seconds_each(count):
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        return (time.perf_counter() - start) / count

    first_call = seconds_each(1)
    losses = [step().item() for _ in range(5)]
    count = int(0.05 / seconds_each(200)) + 1
    return {
        "first call": first_call,
        "losses": losses,
        "step": min(map(seconds_each, [count] * 15)),
    }


if __name__ == "__main__":
    name, form, workload = sys.argv[1:]
    print(json.dumps(measure(*CONTESTANTS[name][int(form)](WORKLOADS[workload]))))
