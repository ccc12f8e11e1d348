"""Grades homework.py: `pytest examples/grading`. One of the three parts has a mistake.

`reference` checks the forward pass, since a wrong forward pass can have a right gradient.
"""

from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

from autonn import nn
from autonn.testing import check_op, from_pair
from autonn.testing.strategies import tensors

homework = SimpleNamespace(**run_path(str(Path(__file__).with_name("homework.py"))))
sizes = st.integers(1, 4)


@st.composite
def dense_inputs(draw):
    rows, inputs, outputs = draw(sizes), draw(sizes), draw(sizes)
    return draw(tensors((rows, inputs))), draw(tensors((inputs, outputs))), draw(tensors(outputs))


@st.composite
def scores_and_labels(draw):
    labels = draw(st.lists(st.integers(0, 2), min_size=1, max_size=4))
    return draw(tensors((len(labels), 3))), np.array(labels)


def test_dense():
    dense = from_pair(homework.dense_forward, homework.dense_backward)
    check_op(dense, dense_inputs(), reference=lambda x, w, b: x @ w + b, max_examples=30)


def test_relu():
    relu = from_pair(homework.relu_forward, homework.relu_backward)
    check_op(relu, domain="real", reference=lambda x: np.maximum(x, 0), max_examples=30)


def test_loss():
    loss = from_pair(homework.loss_forward, homework.loss_backward)
    check_op(loss, scores_and_labels(), reference=nn.cross_entropy, max_examples=30)
