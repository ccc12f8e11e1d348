"""Settings shared by the tests and by the examples in docstrings."""

import os

import numpy as np
import pytest
from hypothesis import settings

import autonn as an

os.environ["AUTONN_CACHE"] = "off"  # tests neither read the user's machine code nor add to it

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("thorough", max_examples=3000, deadline=None, derandomize=False)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_with_imports(doctest_namespace):
    an.seed(0)
    doctest_namespace.update(an=an, nn=an.nn, np=np, optim=an.optim)
