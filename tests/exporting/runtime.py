"""Running an exported file in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import autonn as an
from autonn.core.trees import leaves


def run(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(
        None, {x.name: array for x, array in zip(session.get_inputs(), inputs, strict=True)}
    )


def assert_exports(path, model, make_inputs, sizes=(1, 3, 20), tolerance=1e-5):
    """`make_inputs(rows)` gives a tuple. Returns the types of the file's nodes."""
    an.export(model, path, make_inputs(2))
    onnx.checker.check_model(path, full_check=True)
    for inputs in map(make_inputs, sizes):
        with an.no_grad(), np.errstate(all="ignore"):
            result = (model.eval() if isinstance(model, an.nn.Module) else model)(*inputs)
        expected = [np.asarray(leaf) for leaf in leaves(result) if leaf is not None]
        for ours, theirs in zip(expected, run(path, *inputs), strict=True):
            np.testing.assert_allclose(theirs, ours, tolerance, tolerance, strict=True)
    return {node.op_type for node in onnx.load(path).graph.node}


def normal(*shape, dtype=np.float32):
    """Inputs with rows of this shape."""
    return lambda rows: (np.random.default_rng(rows).normal(size=(rows, *shape)).astype(dtype),)
