"""XOR, which no single layer can learn, with a 2-4-1 network and plain gradient descent."""

import autonn as an
from autonn import nn, optim

X = an.Tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
Y = an.Tensor([[0], [1], [1], [0]])


def main():
    an.seed(0)
    model = nn.MLP([2, 4, 1], activation="sigmoid", output="sigmoid")
    opt = optim.SGD(model.parameters(), lr=2.0)
    for _ in range(5000):
        opt.zero_grad()
        nn.mse_loss(model(X), Y).backward()
        opt.step()

    outputs = model(X).numpy()[:, 0]
    for (a, b), output in zip(X.tolist(), outputs, strict=True):
        print(f"{a} xor {b} = {output:.3f}")
    return outputs


if __name__ == "__main__":
    main()
