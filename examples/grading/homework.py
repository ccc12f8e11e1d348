"""A student's submission: a dense layer, a relu and a loss, each with its backward pass."""

import numpy as np


def dense_forward(x, w, b):
    return x @ w + b, (x, w)


def dense_backward(g, cache):
    x, w = cache
    return g @ w.T, x.T @ g, g.mean(axis=0)  # the mistake that the tests find


def relu_forward(x):
    return np.maximum(x, 0), x


def relu_backward(g, x):
    return g * (x > 0)


def loss_forward(scores, labels):
    """The mean cross-entropy of the softmax of `scores`."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -log_p[np.arange(len(labels)), labels].mean(), (np.exp(log_p), labels)


def loss_backward(g, cache):
    p, labels = cache
    return g * (p - np.eye(p.shape[1])[labels]) / len(labels)
