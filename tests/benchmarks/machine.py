"""What the machine is, and how fast it can multiply matrices."""

import functools
import os
import platform
from importlib.metadata import version

import llvmlite.binding
import numpy as np
import threadpoolctl
from timing import quietly, seconds_each

import autonn as an

PACKAGES = ("numpy", "llvmlite", "torch", "jax", "autograd", "micrograd", "scikit-learn")


def multiply_adds_per_second(dtype, side=1024):
    """Of NumPy's matrix product or ours, whichever is the faster."""
    a, b, out = np.ones((3, side, side), dtype)
    products = lambda: np.matmul(a, b, out), functools.partial(an.jit(np.matmul), a, b)
    return side**3 / min(quietly(best_time, product) for product in products)


def best_time(run):
    return min(seconds_each(run) for _ in range(30))


def measure():
    libraries = threadpoolctl.threadpool_info()
    blas = ", ".join(f"{one['internal_api']} {one.get('architecture', '')}" for one in libraries)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return {
        "hardware": f"{os.cpu_count()} cores, {llvmlite.binding.get_host_cpu_name()}, {blas}",
        "software": f"Python {platform.python_version()}, {versions}",
        **{dtype: multiply_adds_per_second(dtype) for dtype in ("float32", "float64")},
    }
