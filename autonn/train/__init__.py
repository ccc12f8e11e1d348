"""Training and predicting in one line each."""

from autonn.train.fitting import fit
from autonn.train.history import History
from autonn.train.predicting import predict

__all__ = ["History", "fit", "predict"]
