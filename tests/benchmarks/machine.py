"""What the machine is, and how fast it can multiply matrices and move memory."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import llvmlite.binding
import numpy as np
import threadpoolctl
from timing import seconds_each

PACKAGES = ("numpy", "llvmlite", "torch", "jax", "autograd", "micrograd", "scikit-learn")


def multiply_adds_per_second(dtype, side=1024):
    a, b, out = np.ones((3, side, side), dtype)
    return side**3 / min(seconds_each(lambda: np.matmul(a, b, out)) for _ in range(20))


def bytes_per_second(size=16_000_000, passes=20):
    """Each core reads and rewrites its share of `size` bytes, as an optimiser's update does."""
    shares = np.array_split(np.ones(size // 8), os.cpu_count())

    def rewrite(share):
        seconds_each(lambda: np.negative(share, share), passes)

    with ThreadPoolExecutor(len(shares)) as pool:
        best = min(seconds_each(lambda: list(pool.map(rewrite, shares))) for _ in range(20))
    return 2 * size * passes / best


def measure():
    libraries = threadpoolctl.threadpool_info()
    blas = ", ".join(f"{one['internal_api']} {one.get('architecture', '')}" for one in libraries)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return {
        "hardware": f"{os.cpu_count()} cores, {llvmlite.binding.get_host_cpu_name()}, {blas}",
        "software": f"Python {platform.python_version()}, {versions}",
        "bandwidth": bytes_per_second(),
        **{dtype: multiply_adds_per_second(dtype) for dtype in ("float32", "float64")},
    }
