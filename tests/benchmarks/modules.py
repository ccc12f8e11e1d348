"""The workloads' models, written once for autonn and PyTorch, whose layers have the same names."""

from real_models import RealModel
from workloads import Cnn, Dense, Pinn, Rnn, Transformer


def build(workload, nn, functional, dtype):
    """A model whose parameters come in the order of `workload.weights()`."""
    if isinstance(workload, RealModel):
        return workload.build(nn, functional)

    def layer(shape):
        if len(shape) == 1:
            return nn.LayerNorm(shape[0], dtype=dtype)
        kind = nn.Linear if len(shape) == 2 else nn.Conv2d
        return kind(shape[1], shape[0], *shape[3:], dtype=dtype)

    def activation():
        if workload.activation == "gelu":
            return nn.GELU(approximate="tanh")
        return {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}[workload.activation]()

    def dense(*layers):
        parts = [part for layer in layers for part in (layer, activation())]
        return nn.Sequential(*(parts if workload.activates_output() else parts[:-1]))

    def cnn(first, second, head):
        stages = [(layer, activation(), nn.MaxPool2d(2)) for layer in (first, second)]
        return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), head)

    class Block(nn.Module):
        def __init__(self, norm, project, merge, second_norm, widen, narrow):
            super().__init__()
            self.norm, self.project, self.merge = norm, project, merge
            self.dense = nn.Sequential(second_norm, widen, activation(), narrow)

        def forward(self, x):
            projected = self.project(self.norm(x)).reshape(*x.shape[:2], 3, workload.heads, -1)
            query, key, value = (projected[:, :, i].swapaxes(1, 2) for i in range(3))
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            x = x + self.merge(mixed.swapaxes(1, 2).reshape(x.shape))
            return x + self.dense(x)

    class Decoder(nn.Module):
        def __init__(self, *layers):
            super().__init__()
            self.tokens = nn.Embedding(workload.vocabulary, workload.width, dtype=dtype)
            self.positions = nn.Embedding(workload.tokens, workload.width, dtype=dtype)
            blocks = [Block(*layers[6 * i : 6 * i + 6]) for i in range(workload.blocks)]
            self.stack = nn.Sequential(*blocks, *layers[-2:])

        def forward(self, x):
            logits = self.stack(self.tokens(x) + self.positions.weight)
            return logits.reshape(-1, workload.vocabulary)

    class Recurrent(nn.Module):
        def __init__(self, entry, cell, head):
            super().__init__()
            self.entry, self.cell, self.head, self.activation = entry, cell, head, activation()

        def forward(self, x):
            state = self.activation(self.entry(x[:, 0]))
            for step in range(1, workload.steps):
                state = self.activation(self.entry(x[:, step]) + self.cell(state))
            return self.head(state)

    kinds = {Dense: dense, Pinn: dense, Cnn: cnn, Transformer: Decoder, Rnn: Recurrent}
    return kinds[type(workload)](*map(layer, workload.shapes()))
