"""JAX's side of each race, with the workloads' models as functions of their weights."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from timing import Job, fitting
from workloads import RATES, Cnn, Dense, Pinn, Rnn, Transformer


def linear(layer, x):
    return x @ layer[0] + layer[1]


def layer_norm(layer, x):
    centred = x - x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * layer[0] + layer[1]


def dense(workload, activation, layers, x):
    for layer in layers[:-1]:
        x = activation(linear(layer, x))
    x = linear(layers[-1], x)
    return activation(x) if workload.activates_output() else x


def cnn(workload, activation, layers, x):
    x, layout = x.transpose(0, 2, 3, 1), ("NHWC", "WHIO", "NHWC")  # channels last is faster
    for weight, bias in layers[:-1]:
        x = jax.lax.conv_general_dilated(x, weight, (1, 1), "VALID", dimension_numbers=layout)
        x = activation(x + bias)
        half = x.shape[1] // 2  # pooling by reshaping is faster than reduce_window
        x = x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))
    return linear(layers[-1], x.transpose(0, 3, 1, 2).reshape(len(x), -1))


def transformer(workload, activation, layers, x):
    (tokens, positions), *layers = layers
    x = (tokens[x] + positions).reshape(-1, workload.width)  # products are faster on matrices
    causal = jnp.tri(workload.tokens, dtype=bool)
    for i in range(workload.blocks):
        norm, project, merge, second_norm, widen, narrow = layers[6 * i : 6 * i + 6]
        projected = linear(project, layer_norm(norm, x))
        projected = projected.reshape(workload.batch, workload.tokens, 3, workload.heads, -1)
        query, key, value = projected.transpose(2, 0, 3, 1, 4)
        scores = jnp.where(causal, query @ key.mT * key.shape[-1] ** -0.5, -jnp.inf)
        mixed = (jax.nn.softmax(scores) @ value).swapaxes(1, 2)
        x = x + linear(merge, mixed.reshape(x.shape))
        x = x + linear(narrow, activation(linear(widen, layer_norm(second_norm, x))))
    return linear(layers[-1], layer_norm(layers[-2], x))


def rnn(workload, activation, layers, x):
    entry, cell, head = layers
    state = activation(linear(entry, x[:, 0]))
    for step in range(1, workload.steps):
        state = activation(linear(entry, x[:, step]) + linear(cell, state))
    return linear(head, state)


def model(workload):
    kinds = {Dense: dense, Pinn: dense, Cnn: cnn, Transformer: transformer, Rnn: rnn}
    return functools.partial(kinds[type(workload)], workload, getattr(jax.nn, workload.activation))


def derivative(function):
    return jax.grad(lambda x: function(x).sum())  # faster here than jax.jvp


def cost(workload, layers, x, y):
    predict = functools.partial(model(workload), layers)
    prediction = derivative(derivative(predict))(x) if isinstance(workload, Pinn) else predict(x)
    if workload.loss == "mse_loss":
        return ((prediction - y) ** 2).mean()
    return -jnp.take_along_axis(jax.nn.log_softmax(prediction), y[:, None], 1).mean()


def train(workload, state, batch):
    """One step. The state is the layers and, for Adam, two moments and a count."""
    loss, gradients = jax.value_and_grad(cost, 1)(workload, state[0], *batch)
    rate = RATES[workload.optimizer]
    if workload.optimizer == "SGD":
        return (jax.tree.map(lambda p, g: p - rate * g, state[0], gradients),), loss
    layers, means, squares, count = state
    count += 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
    size, correction = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
    layers = jax.tree.map(
        lambda p, m, v: p - size * m / (jnp.sqrt(v * correction) + 1e-8), layers, means, squares
    )
    return (layers, means, squares, count), loss


def prepare(workload, asynchronous):
    """The first state. Weights are turned to inputs × outputs, which JAX multiplies faster."""
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    pairs = workload.weights()  # in a pair of embedding tables, neither is turned
    layers = jax.device_put([(a.T.copy() if b.ndim == 1 else a, b) for a, b in pairs])
    if workload.optimizer == "SGD":
        return (layers,)
    return layers, *jax.tree.map(jnp.zeros_like, (layers, layers)), jnp.zeros((), workload.dtype)


def step(workload, asynchronous):
    state = prepare(workload, asynchronous)
    batches = itertools.cycle(jax.device_put(workload.batches()))
    compiled = jax.jit(functools.partial(train, workload), donate_argnums=0)

    def run():
        nonlocal state
        state, loss = compiled(state, next(batches))
        return loss

    return Job(run, jax.block_until_ready, checks=5)


def fit(workload, batches, epochs):
    """The whole loop in lax.scan."""
    state = prepare(workload, asynchronous=False)
    data = jax.tree.map(lambda *arrays: jnp.stack(arrays), *workload.batches(batches))

    @functools.partial(jax.jit, static_argnums=2)
    def loop(state, data, epochs):
        def epoch(state, _):
            state, losses = jax.lax.scan(functools.partial(train, workload), state, data)
            return state, losses.mean()

        return jax.lax.scan(epoch, state, length=epochs)[1]

    return fitting(lambda epochs: np.asarray(loop(state, data, epochs)), batches, epochs)
