"""A made-up font for the tests, so that what folds and what wraps is the same on every machine."""

from xml.etree import ElementTree

import pytest

from autonn.viz.pictures import drawing
from autonn.viz.pictures.networks import diagram


def size(element, letter):
    """Of a part of a label, where each letter is `letter` times as wide as it is tall."""
    inner = [size(child, letter) for child in element]
    if element.tag == "font":
        lines, points = list(element.itertext()), int(element.get("point-size"))
        return max(map(len, lines)) * points * letter, len(lines) * points * 1.2
    if element.tag == "table":
        around = 2 * int(element.get("cellpadding")) + int(element.get("cellspacing"))
        widths = [width + around * len(row) for (width, _), row in zip(inner, element, strict=True)]
        return max(widths) + 4, sum(height + around for _, height in inner) + 4
    width, height = sum(x for x, _ in inner), max((y for _, y in inner), default=0)
    return max(width, int(element.get("width", 0))), max(height, int(element.get("height", 0)))


@pytest.fixture(autouse=True)
def use_font(monkeypatch):
    """Call it with the width of a letter, or with None for the fonts of this machine."""
    real = drawing.measure

    def use(letter):
        def measure(labels):
            return {key: size(ElementTree.fromstring(x), letter) for key, x in labels.items()}

        for module in (drawing, diagram):
            monkeypatch.setattr(module, "measure", measure if letter else real)

    use(0.5)
    return use
