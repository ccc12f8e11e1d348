"""Networks as scikit-learn estimators, for pipelines, searches and cross-validation."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

try:
    from scipy import sparse
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils import Tags, check_array, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "autonn.sklearn needs scikit-learn 1.6 or later. Install autonn with its extra `sklearn`, "
        "or `pip install scikit-learn`."
    ) from error

from autonn import nn, optim
from autonn.core.types import Array, Value
from autonn.ops import random, softmax
from autonn.optim.checks import checked_count, checked_number
from autonn.train import fit, predict
from autonn.train.steps import Loss

FEWEST_STEPS, FEWEST_EPOCHS = 200, 30  # when `epochs` is left to us


class _Network(BaseEstimator):  # type: ignore[misc]
    """What both estimators share. `Classifier` describes the arguments."""

    def __init__(
        self,
        module: nn.Module | Callable[[int, int], nn.Module] | None = None,
        *,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        epochs: int | None = None,
        batch_size: int = 200,
        lr: float = 0.01,
        alpha: float = 1.0,
        validation: float | None = None,
        patience: int | None = None,
        standardize: bool | None = None,
        dtype: DTypeLike = "float64",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.module = module
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.alpha = alpha
        self.validation = validation
        self.patience = patience
        self.standardize = standardize
        self.dtype = dtype
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _validated(self, X: ArrayLike, **options: Any) -> Any:
        is_own = self.module is not None  # which may take images, say
        return validate_data(self, X, accept_sparse="csr", dtype=float, allow_nd=is_own, **options)

    def _scaling(self, data: Array, weights: Array | None, always: bool = False) -> "_Scaling":
        is_on = self.module is None if self.standardize is None else self.standardize
        return _Scaling(data, weights, is_on, always or bool(self.standardize))

    def _train(self, x: Array, y: Array, weights: Array | None, outputs: int, loss: Loss) -> None:
        batches = math.ceil(len(y) / checked_count("batch_size", self.batch_size))
        epochs = max(FEWEST_EPOCHS, math.ceil(FEWEST_STEPS / batches))
        epochs = epochs if self.epochs is None else checked_count("epochs", self.epochs)
        self._seed = check_random_state(self.random_state).randint(2**31 - 1)
        self._x_scaling = self._scaling(x, weights)
        # Against only a handful of samples, the penalty would keep even XOR from being learnt.
        counts = [len(y)] if weights is None else [weights.sum(), np.count_nonzero(weights)]
        samples = max(*counts, 100)
        if self.module is None and self.validation is None and len(y) % batches:
            x, y, weights = _padded(x, y, weights, -len(y) % batches)
        with random.using(np.random.default_rng(self._seed)):
            module = self._new_module(x.shape[1], outputs)
            schedule = optim.cosine(self.lr, epochs * batches)
            penalty = checked_number("alpha", self.alpha) / samples
            optimizer = optim.Adam(_with_penalty(module, penalty), schedule)
            self.history_ = fit(
                module, self._x_scaling.apply(x).astype(self.dtype), y, loss=loss,
                optimizer=optimizer, epochs=epochs, batch_size=math.ceil(len(y) / batches),
                validation=self.validation, patience=self.patience, sample_weight=weights,
                progress=False,
            )  # fmt: skip
        module.zero_grad()  # the last gradients would double the size of a pickle
        self.module_ = module.eval()

    def _new_module(self, features: int, outputs: int) -> nn.Module:
        if isinstance(self.module, nn.Module):
            return copy.deepcopy(self.module)  # an estimator never changes its arguments
        if self.module is not None:
            return self.module(features, outputs)
        sizes = [features, *np.ravel(self.hidden_layer_sizes).tolist(), outputs]
        return nn.MLP(sizes, self.activation, dtype=self.dtype)

    def _outputs(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        x = self._x_scaling.apply(self._validated(X, reset=False)).astype(self.dtype)
        # Compiling would take longer than scoring a fold does.
        with random.using(np.random.default_rng(self._seed)):
            return predict(self.module_, x, compiled=False)


class Classifier(ClassifierMixin, _Network):  # type: ignore[misc]
    """A network that is trained on cross-entropy, by Adam with a rate that falls from `lr` to 0.

    By default it is an MLP of `hidden_layer_sizes` and `activation`, and its features are
    standardised if any is very large or very small. `module` may be any module that gives a logit
    for each class, of which a copy is trained, or a function that makes one from the numbers of
    features and of outputs. Its features stay as they are, unless `standardize=True`.

    `alpha` is the strength of an L2 penalty on the weights, against the loss of all samples.
    Without `epochs`, it trains for 30 epochs or 200 steps, whichever is longer. `validation` is a
    fraction of the rows to hold out, for early stopping with `patience`. After `fit`, `module_` is
    the network and `history_` its `History`.

    >>> from autonn.sklearn import Classifier
    >>> model = Classifier(random_state=0).fit([[0], [1], [8], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[2], [7]]).tolist()
    ['low', 'high']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        x, labels = self._validated(X, y=y)
        check_classification_targets(labels)
        self.classes_, labels = np.unique(labels, return_inverse=True)
        if (classes := len(self.classes_)) < 2:
            raise ValueError("A classifier needs at least two classes, but y has 1 class.")

        def loss(outputs: Value, labels: Array, reduction: str = "mean") -> Value:
            return nn.cross_entropy(_logits(outputs, classes), labels, reduction=reduction)

        self._train(x, labels, _checked_weights(sample_weight, len(labels)), classes, loss)
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """A row for each sample, with the probability of each of `classes_`."""
        return np.array(softmax(_logits(self._outputs(X), len(self.classes_)), axis=1))

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each sample."""
        numbers = self.predict_proba(X).argmax(axis=1)
        return self.classes_[numbers]


class Regressor(RegressorMixin, _Network):  # type: ignore[misc]
    """A network that is trained on the squared error, of one target or of several.

    It takes `Classifier`'s arguments. For the default MLP, it standardises the targets too.

    >>> from autonn.sklearn import Regressor
    >>> model = Regressor(random_state=0).fit([[0], [1], [2], [3]], [100, 110, 120, 130])
    >>> model.predict([[1.5]]).round().tolist()
    [115.0]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        x, targets = self._validated(X, y=y, multi_output=True, y_numeric=True)
        columns = check_array(targets.reshape(targets.shape[0], -1), dtype=float, input_name="y")
        weights = _checked_weights(sample_weight, len(columns))
        self._y_scaling = self._scaling(columns, weights, always=True)
        self._y_shape = targets.shape[1:]
        self._train(x, self._y_scaling.apply(columns), weights, columns.shape[1], _squared_error)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The targets of each sample."""
        outputs = self._outputs(X)
        return self._y_scaling.undo(outputs.reshape(len(outputs), -1)).reshape(-1, *self._y_shape)


def _padded(x: Array, y: Array, weights: Array | None, count: int) -> tuple[Array, Array, Array]:
    """`count` more rows, of weight 0. With all batches of one size, only one step is compiled."""
    rows = np.arange(len(y) + count) % len(y)
    weights = np.ones(len(y)) if weights is None else weights
    return x[rows], y[rows], np.append(weights, np.zeros(count))


def _with_penalty(module: nn.Module, penalty: float) -> list[dict[str, Any]]:
    """Groups of parameters for the optimiser. Biases and scales are not penalised."""
    return [
        {"params": [p for p in module.parameters() if p.ndim > 1], "weight_decay": penalty},
        {"params": [p for p in module.parameters() if p.ndim <= 1]},
    ]


def _logits(outputs: Any, classes: int) -> Any:
    """A logit for each class. For two classes, a module may give only the second's."""
    if classes == 2 and outputs.shape[1:] in ((), (1,)):
        return outputs.reshape(-1, 1) * np.array([0, 1], outputs.dtype)
    if outputs.shape[1:] != (classes,):
        raise ValueError(
            f"The module gives outputs of shape {outputs.shape}, but y has {classes} classes. Give "
            "it an output for each class, or pass a function of the features and the outputs."
        )
    return outputs


def _squared_error(outputs: Any, columns: Array, reduction: str = "mean") -> Value:
    return nn.mse_loss(outputs.reshape(len(columns), -1), columns, reduction=reduction)


def _checked_weights(sample_weight: ArrayLike | None, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight needs {rows} weights, none negative and not all zero, not {weights}."
        )
    return weights


class _Scaling:
    """Brings each feature near 0 and to a spread of about 1, alike for dense and sparse data."""

    def __init__(self, data: Array, weights: Array | None, is_on: bool, always: bool) -> None:
        self.offset, self.scale = np.zeros(data.shape[1:]), np.ones(data.shape[1:])
        if not is_on:
            return
        data = data.reshape(data.shape[0], -1)
        moments = StandardScaler(with_mean=False).fit(data, sample_weight=weights)
        mean, deviation = moments.mean_, np.sqrt(moments.var_)
        counted = data if weights is None else data[weights > 0]
        span = counted.max(axis=0) - counted.min(axis=0)
        span = np.ravel(span.toarray() if sparse.issparse(span) else span)
        # A rare feature has a tiny deviation, which would make its few values huge.
        spread = np.where(span > 0, np.maximum(deviation, span / 8), np.maximum(abs(mean), 1))
        # Where all features are of a moderate size, their proportions are worth keeping.
        if always or spread.min() < 0.1 or np.hypot(mean, spread).max() > 10:
            # A feature this far from 0 is mostly not zero, so sparse data stays sparse.
            self.offset = np.where(abs(mean) > deviation, mean, 0).reshape(self.offset.shape)
            self.scale = spread.reshape(self.scale.shape)

    def apply(self, data: Any) -> Any:
        if sparse.issparse(data):
            offsets = sparse.kron(np.ones((data.shape[0], 1)), self.offset[None], format="csr")
            return (data - offsets) @ sparse.diags_array(1 / self.scale)
        return (data - self.offset) / self.scale

    def undo(self, data: Array) -> Array:
        return data * self.scale + self.offset
