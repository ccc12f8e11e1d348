"""Find wrongly labelled digits by their per-sample gradients.

After a little training, a network agrees with most labels. A sample whose label is wrong still
pulls hard on the weights, so its own gradient is large. We spoil 50 labels, and see how many of
them are among the 50 largest gradients.
"""

import numpy as np
from sklearn.datasets import load_digits

import autonn as an
from autonn import nn

SPOILED = 50


def loss(model, image, label):
    return nn.cross_entropy(model(image), label)


def gradient_size_by_backward(model, image, label):
    """The check: one ordinary backward pass for one sample."""
    model.zero_grad()
    loss(model, image, label).backward()
    return np.sqrt(sum(np.sum(parameter.grad.numpy() ** 2) for parameter in model.parameters()))


def main():
    an.seed(0)
    generator, digits = np.random.default_rng(0), load_digits()
    images, labels = digits.data / 16, digits.target.copy()
    spoiled = generator.choice(len(labels), SPOILED, replace=False)
    labels[spoiled] = (labels[spoiled] + generator.integers(1, 10, SPOILED)) % 10

    model = nn.MLP([64, 32, 10])
    optimizer = an.optim.Adam(model.parameters(), lr=0.01)
    an.fit(
        model,
        images,
        labels,
        loss=nn.cross_entropy,
        optimizer=optimizer,
        epochs=100,
        progress=False,
    )

    with an.no_grad():  # so that the gradients are plain arrays
        gradients = an.vmap(an.grad(loss), (None, 0, 0))(model, images, labels)
    squares = sum(np.sum(g.reshape(len(labels), -1) ** 2, axis=1) for g in gradients.values())
    suspects = np.argsort(-squares)[:SPOILED]

    found = np.isin(suspects, spoiled).sum()
    sizes = np.sqrt(squares[suspects])
    check = [gradient_size_by_backward(model, images[row], labels[row]) for row in suspects]
    print(f"{found} of the {SPOILED} largest gradients belong to spoiled labels")
    print(f"largest: {sizes[0]:.3f}; by a backward pass for that sample alone: {check[0]:.3f}")
    return found, sizes, check


if __name__ == "__main__":
    main()
