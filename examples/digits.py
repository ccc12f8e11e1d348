"""Classify scikit-learn's 8×8 handwritten digits, with a dense network and with a CNN."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import autonn as an
from autonn import nn, optim

BATCH = 32


def dense():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
    )


def convolutional():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Conv2d(16, 32, 3, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 3 * 3, 10),
    )  # fmt: skip


def loss(logits, labels):
    return nn.cross_entropy(logits, labels, label_smoothing=0.1)


def main(quick=False, seed=0):
    digits = load_digits()
    images = digits.images[:, None] / 16  # (rows, channels, height, width)
    x, x_test, y, y_test = train_test_split(
        images, digits.target, test_size=0.25, stratify=digits.target, random_state=seed
    )
    an.seed(seed)
    accuracies = []
    for model, epochs in [(dense(), 40), (convolutional(), 15 if quick else 30)]:
        print(model.summary(x[:BATCH]))
        schedule = optim.cosine(0.01, epochs * len(x) // BATCH)
        opt = optim.AdamW(model.parameters(), schedule)
        an.fit(model, x, y, loss=loss, optimizer=opt, epochs=epochs, batch_size=BATCH)
        accuracies.append(np.mean(an.predict(model, x_test).argmax(axis=1) == y_test))
        print(f"Accuracy on {len(y_test)} held-out digits: {accuracies[-1]:.1%}\n")
    return accuracies


if __name__ == "__main__":
    main()
