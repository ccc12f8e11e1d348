"""The colours, as a grey print shows them and as people without one kind of cone see them."""

import numpy as np
import pytest

from autonn.viz.pictures import markup as m

LUMINANCE = [0.2126, 0.7152, 0.0722]

# In linear RGB. Those for colour blindness are from Machado, Oliveira and Fernandes (2009).
SIGHTS = {
    "usual": np.eye(3),
    "grey": [LUMINANCE] * 3,
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def seen(colour, sight):
    rgb = np.array(list(bytes.fromhex(colour.replace("white", "#FFFFFF")[1:]))) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return np.clip(np.dot(SIGHTS[sight], linear), 0, 1)


def contrast(a, b, sight):
    """WCAG's ratio, which asks for 4.5 in text and 3 in shapes."""
    dark, light = sorted(seen(colour, sight) @ LUMINANCE + 0.05 for colour in (a, b))
    return light / dark


@pytest.mark.parametrize("sight", SIGHTS)
def test_text_and_marks_stand_out(sight):
    for ink, paper in [
        (m.MUTED, m.DATA["bgcolor"]),
        (m.BLUE_INK, m.BLUE_FILL),
        (m.ORANGE_INK, m.BLUE_FILL),
        (m.ORANGE_INK, m.ORANGE_FILL),
        (m.INK, m.ALARM_FILL),
        (m.ALARM_FILL, m.ALARM),
        ("white", m.ALARM),
        ("white", m.DARK),
    ]:
        assert contrast(ink, paper, sight) >= 4.5, (ink, paper)
    assert contrast(m.ORANGE, m.ORANGE_TRACK, sight) >= 3


@pytest.mark.parametrize("sight", ["protanopia", "deuteranopia", "tritanopia"])
def test_positive_and_negative_weights_stay_apart(sight):
    blue, orange = (seen(colour, sight) for colour in (m.BLUE, m.ORANGE))
    assert blue[2] > 2 * blue[0]
    assert orange[0] > 2 * orange[2]
