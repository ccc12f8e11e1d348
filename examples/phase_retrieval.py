"""Recover a complex image from the brightness of its diffraction patterns.

A detector measures only the size of a Fourier transform, and loses its phase. Seen through a few
random masks, the sizes still fix the image, up to one phase for all of it.
"""

import numpy as np

import autonn as an

SIZE, MASKS = 24, 8

rows, columns = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
IMAGE = (0.3 + (np.hypot(rows, columns) < 0.6)) * np.exp(2j * rows * columns)
generator = np.random.default_rng(0)
masks = np.exp(2j * np.pi * generator.random((MASKS, SIZE, SIZE)))


def waves(image):
    return np.fft.fft2(masks * image, norm="ortho")


MEASURED = np.abs(waves(IMAGE))


def loss(image):
    return np.sum((np.abs(waves(image)) - MEASURED) ** 2) / (2 * MASKS)


def gradient_by_hand(image):
    """The textbook's Wirtinger flow: give each wave its measured size, and send the change back."""
    excess = waves(image) - MEASURED * np.exp(1j * np.angle(waves(image)))
    return np.mean(masks.conj() * np.fft.ifft2(excess, norm="ortho"), axis=0)


def main():
    image = generator.normal(size=IMAGE.shape) + 1j * generator.normal(size=IMAGE.shape)
    gradient = an.grad(loss)
    gradient_error = np.abs(gradient(image) - gradient_by_hand(image)).max()
    for _ in range(500):
        image -= gradient(image)  # the gradient of a complex number points uphill, as a real's does
    image *= np.exp(1j * np.angle(np.vdot(image, IMAGE)))
    image_error = np.abs(image - IMAGE).max()
    print(
        f"Against the gradient by hand: {gradient_error:.0e}. Against the image: {image_error:.0e}"
    )
    return gradient_error, image_error


if __name__ == "__main__":
    main()
