"""A model with tied weights and batch norm, in autonn or PyTorch, for the checkpoints."""

import numpy as np

TOKENS = np.array([0, 3, 1, 4, 1, 2])


def tied_model(library):
    nn, dtype = library.layers, library.float64
    model = nn.Sequential(
        nn.Embedding(5, 3, dtype=dtype),
        nn.BatchNorm1d(3, dtype=dtype),
        nn.Dropout(0.25),
        nn.Linear(3, 5, dtype=dtype),
    )
    model[3].weight = model[0].weight
    return model
