"""Fine-tune a published ResNet-18 to read handwritten digits, and write it as an ONNX file.

The first run downloads 47 MB of weights, so it needs the network and `pip install huggingface_hub`.
"""

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import autonn as an
import autonn.nn.functional as F
from autonn import nn, optim

BATCH = 32


class Block(nn.Module):
    """The names of the attributes are the keys of the published weights."""

    def __init__(self, inputs, outputs, stride=1):
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(self.downsample(x) + change)


def resnet18(width=64, classes=1000):
    def stage(inputs, outputs, stride):
        return nn.Sequential(Block(inputs, outputs, stride), Block(outputs, outputs))

    layers = {
        "conv1": nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
        "bn1": nn.BatchNorm2d(width),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, stride=2, padding=1),
        "layer1": stage(width, width, 1),
        "layer2": stage(width, 2 * width, 2),
        "layer3": stage(2 * width, 4 * width, 2),
        "layer4": stage(4 * width, 8 * width, 2),
        "pool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(8 * width, classes),
    }
    return nn.Sequential(layers)


def published():
    from huggingface_hub import hf_hub_download

    model = resnet18()
    an.load(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), model)
    return model


def as_photos(images, size):
    """8×8 grey digits as larger colour pictures, scaled as the published weights expect."""
    grey = F.interpolate(images[:, None] / 16, size, mode="bilinear")
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    return ((grey - mean) / std).astype(np.float32)


def main(model=None, path="digits.onnx", size=64, epochs=4):
    an.seed(0)
    model, digits = published() if model is None else model, load_digits()
    x, x_test, y, y_test = train_test_split(
        as_photos(digits.images, size), digits.target, stratify=digits.target, random_state=0
    )

    # The early layers know edges and strokes already. Freeze their weights and their statistics.
    for layer in (model.conv1, model.bn1, model.layer1, model.layer2):
        layer.requires_grad_(False).eval()
    model.fc = nn.Linear(model.fc.in_features, 10)
    opt = optim.AdamW(model.parameters(), optim.cosine(0.002, epochs * len(x) // BATCH))
    an.fit(model, x, y, loss=nn.cross_entropy, optimizer=opt, epochs=epochs, batch_size=BATCH)
    logits = an.predict(model, x_test)
    accuracy = np.mean(logits.argmax(axis=1) == y_test)
    print(f"Accuracy on {len(y_test)} held-out digits: {accuracy:.1%}")

    an.export(model, path, x_test[:2])
    session = onnxruntime.InferenceSession(path)
    (theirs,) = session.run(None, {session.get_inputs()[0].name: x_test})
    difference = np.abs(theirs - logits).max()
    print(f"ONNX Runtime's logits from {path} are within {difference:.0e} of ours")
    return accuracy, difference


if __name__ == "__main__":
    main()
