"""ONNX export, as a translation of the traced program. No layer has export code of its own.

exporter      `export`: traces the model at two batch sizes, and writes the file
steps         keeps the calls of a program that the output needs, and computes the constant ones
translation   walks through both traces, and finds what grows with the batch
graph         collects ONNX nodes
arithmetic    translates the NumPy functions that compute
moves         translates those that only move elements
"""

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise ImportError(
        "export needs onnx. Install autonn with its extra `onnx`, or `pip install onnx`."
    ) from error

from autonn.exporting.exporter import export

__all__ = ["export"]
