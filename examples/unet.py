"""A U-Net finds two handwritten digits in a noisy picture, and names the digit at every pixel."""

import numpy as np
from sklearn.datasets import load_digits

import autonn as an
from autonn import nn, optim

BACKGROUND, BATCH = 10, 16  # the classes are the ten digits, and the background


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()
    )


class UNet(nn.Module):
    """The way down learns what is in the picture. The skips tell the way up exactly where."""

    def __init__(self, width=16):
        self.down1, self.down2 = block(1, width), block(width, 2 * width)
        self.pool, self.bottom = nn.MaxPool2d(2), block(2 * width, 4 * width)
        self.grow2 = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.up2 = block(4 * width, 2 * width)
        self.grow1 = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.up1, self.head = block(2 * width, width), nn.Conv2d(width, BACKGROUND + 1, 1)

    def forward(self, x):
        fine = self.down1(x)
        coarse = self.down2(self.pool(fine))
        x = self.bottom(self.pool(coarse))
        x = self.up2(np.concatenate([self.grow2(x), coarse], axis=1))
        x = self.up1(np.concatenate([self.grow1(x), fine], axis=1))
        return self.head(x)


def scenes(images, digits, count, rng):
    """16×16 pictures with a digit in each half, at any height, and the class of every pixel."""
    pictures, labels = rng.normal(0, 0.1, (count, 1, 16, 16)), np.full((count, 16, 16), BACKGROUND)
    for picture, label in zip(pictures, labels, strict=True):
        for left in (0, 8):
            chosen, top = rng.integers(len(images)), rng.integers(9)
            place = np.s_[top : top + 8, left : left + 8]
            picture[0][place] += images[chosen]
            label[place][images[chosen] > 0.5] = digits[chosen]
    return pictures.astype(np.float32), labels


def main(picture="unet.png", quick=False, seed=0):
    data, rng = load_digits(), np.random.default_rng(seed)
    images, digits = data.images / 16, data.target
    x, y = scenes(images[:1400], digits[:1400], 4000, rng)
    x_test, y_test = scenes(images[1400:], digits[1400:], 200, rng)  # of digits that it never saw

    an.seed(seed)
    model, epochs = UNet(), 3 if quick else 10
    print(model.summary(x[:BATCH]))
    opt = optim.AdamW(model.parameters(), optim.cosine(0.01, epochs * len(x) // BATCH))
    an.fit(model, x, y, loss=nn.cross_entropy, optimizer=opt, epochs=epochs, batch_size=BATCH)

    found, is_ink = an.predict(model, x_test).argmax(axis=1), y_test != BACKGROUND
    accuracies = [np.mean(found[where] == y_test[where]) for where in (is_ink, ~is_ink)]
    print("Right on {:.1%} of the digits' pixels, and {:.1%} of the others".format(*accuracies))
    draw(picture, x_test[:8, 0], y_test[:8], found[:8])
    return accuracies


def draw(path, pictures, labels, found):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    rows = figure.subplots(3, len(pictures), subplot_kw={"xticks": [], "yticks": []})
    for row, title in zip(rows, ("input", "truth", "U-Net"), strict=True):
        row[0].set_ylabel(title)
    for (top, *others), picture, *classes in zip(rows.T, pictures, labels, found, strict=True):
        top.imshow(picture, cmap="gray_r")
        for axes, pixels in zip(others, classes, strict=True):
            key = axes.imshow(np.ma.masked_equal(pixels, BACKGROUND), "tab10", vmin=-0.5, vmax=9.5)
    figure.colorbar(key, ax=rows, ticks=range(10), label="digit")
    figure.savefig(path)


if __name__ == "__main__":
    main()
