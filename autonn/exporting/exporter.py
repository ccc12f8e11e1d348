"""`export`: from a model to an ONNX file."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from autonn.checkpoint.files import write_atomically
from autonn.compiler import TraceError
from autonn.core.context import no_grad
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.exporting.graph import Graph, Untranslatable
from autonn.exporting.steps import Steps, spelt_out, traced_steps
from autonn.exporting.translation import Translator
from autonn.nn.module import in_mode
from autonn.ops.compose import plain
from autonn.train.arrays import require_order_of_columns
from autonn.train.predicting import are_close

OPSET = 19


def export(model: Any, path: str | os.PathLike[str], example: Any) -> None:
    """Write `model`, in eval mode, as an ONNX file that takes batches of any size.

    `example` is an input, or a tuple of them, with the batch on the first axis. It sets the dtypes
    and the other axes of the file's inputs. What cannot be exported raises `TraceError` with the
    call and your line, and writes nothing.

    >>> import onnxruntime
    >>> model, path = nn.MLP([4, 8, 3]), getfixture("tmp_path") / "model.onnx"
    >>> an.export(model, path, np.ones((1, 4), np.float32))
    >>> x = np.ones((5, 4), np.float32)
    >>> (y,) = onnxruntime.InferenceSession(path).run(None, {"input": x})
    >>> np.allclose(y, an.predict(model, x), atol=1e-6)
    True
    """
    if not (callable(model) and isinstance(path, str | os.PathLike)):
        kinds = f"{type(model).__name__}, {type(path).__name__}"
        raise TypeError(f"export takes a model, a path and an example, not {kinds}.")
    given = example if isinstance(example, tuple) else (example,)
    is_module = hasattr(model, "named_modules")
    if is_module:
        require_order_of_columns(model, given)
    arrays = [np.asarray(plain(part)) for part in given]
    if not (arrays and arrays[0].ndim and len(arrays[0])):
        raise ValueError("The example needs a first axis of samples, as in x[None] for one sample.")
    with in_mode(model, training=False) if is_module else nullcontext(), no_grad():
        # Sizes that happen to equal another axis can send the two traces different ways.
        larger = _primes_from(max(len(arrays[0]), 11))
        try:
            graph = _graph(model, arrays, (7, next(larger)))
        except TraceError:
            graph = _graph(model, arrays, (5, next(larger)))
        _require_no_special_size(model, arrays)
    opset = [helper.make_opsetid("", OPSET)]
    content = helper.make_model_gen_version(graph, opset_imports=opset, producer_name="autonn")
    if is_module and (columns := model.input_columns):
        helper.set_model_props(content, {"columns": json.dumps(columns)})
    write_atomically(Path(path), content.SerializeToString())


def _primes_from(least: int) -> Iterator[int]:
    return (n for n in itertools.count(least) if all(n % k for k in range(2, int(n**0.5) + 1)))


def _graph(
    model: Callable[..., Any], arrays: Sequence[Array], batch_sizes: tuple[int, int]
) -> onnx.GraphProto:
    first, second = (_traced(model, arrays, size) for size in batch_sizes)
    graph = Graph()
    translator = Translator(graph, batch_sizes)
    inputs = list(map(translator.declare, first.inputs, second.inputs))
    for value, name in zip(inputs, _names("input", len(inputs)), strict=True):
        value.name = name
    graph.batch_size = graph.node("Gather", graph.node("Shape", inputs[0], dtype=np.int64), 0)
    try:
        outputs = translator.translate(first, second)
        for value, name, node in zip(
            outputs, _names("output", len(outputs)), graph.nodes[-len(outputs) :], strict=True
        ):
            value.name = node.output[0] = name
        ends = [x.described() for x in inputs], [x.described() for x in outputs]
    except Untranslatable as error:
        raise TraceError(
            f"The model's input or output cannot be exported, since {error}."
        ) from None
    if sum(len(constant.raw_data) for constant in graph.constants.values()) > 2 * 10**9:
        raise ValueError("One ONNX file holds at most 2 GB. Export the model in parts.")
    return helper.make_graph(
        graph.nodes, type(model).__name__, *ends, list(graph.constants.values())
    )


def _picked(arrays: Sequence[Array], rows: Array) -> list[Array]:
    """These rows of the example. An input that has no batch axis stays as it is."""
    return [x[rows] if x.shape[:1] == arrays[0].shape[:1] else x for x in arrays]


def _require_no_special_size(model: Callable[..., Any], arrays: Sequence[Array]) -> None:
    """The traces cannot show a branch such as `if len(x) == 1`, so try one row on its own."""

    def outputs(copies: int) -> list[Array]:
        with np.errstate(all="ignore"):
            results = leaves(model(*_picked(arrays, np.zeros(copies, int))))
        return [np.ravel(plain(result)) for result in results if result is not None]

    for one, two, three in zip(*map(outputs, (1, 2, 3)), strict=True):
        first = three[: len(one)]
        is_by_row = len(two) == 2 * len(one) and are_close(np.tile(first, 2), two)
        if is_by_row and not are_close(first, one):
            raise TraceError(
                "The model cannot be exported, since it treats a batch of one row differently, as "
                "after `if len(x) == 1`. Take that branch out, or make it only in training mode."
            )


def _traced(model: Callable[..., Any], arrays: Sequence[Array], size: int) -> Steps:
    batch = _picked(arrays, np.arange(size) % len(arrays[0]))
    try:
        return spelt_out(traced_steps(model, batch))
    except Exception as error:
        error.add_note(f"export was running the model on a batch of {size} rows.")
        raise


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]
