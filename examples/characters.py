"""A small transformer learns to write, one character at a time.

It reads the text file that you name, or else the language reference that comes with Python.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import autonn as an
from autonn import nn, optim

CONTEXT, WIDTH, BATCH = 32, 64, 16


class Block(nn.Module):
    def __init__(self):
        self.norm1, self.attention = (
            nn.LayerNorm(WIDTH),
            nn.MultiheadAttention(WIDTH, 4, batch_first=True),
        )
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), nn.MLP([WIDTH, 4 * WIDTH, WIDTH])

    def forward(self, x):
        h = self.norm1(x)
        x = x + self.attention(h, h, h, is_causal=True, need_weights=False)[0]
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, alphabet, depth):
        self.tokens, self.positions = nn.Embedding(alphabet, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, alphabet)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(np.arange(tokens.shape[-1]))
        return self.head(self.norm(self.blocks(x)))


def next_character_loss(logits, tokens):
    return nn.cross_entropy(logits.reshape(tokens.size, -1), tokens.ravel())


def windows(tokens):
    """Rows of CONTEXT tokens, and the same rows one character later."""
    end = (len(tokens) - 1) // CONTEXT * CONTEXT
    return tokens[:end].reshape(-1, CONTEXT), tokens[1 : end + 1].reshape(-1, CONTEXT)


def bigram_loss(training, held_out, alphabet):
    """The loss of guessing from the last character alone, by counting pairs."""
    counts = np.full((alphabet, alphabet), 0.1)
    np.add.at(counts, training, 1)
    return -np.mean(np.log(counts / counts.sum(axis=1, keepdims=True))[held_out])


@an.no_grad()
def sample(model, start, length, temperature=0.7):
    tokens = list(start)
    for _ in range(length):
        logits = model(np.array(tokens[-CONTEXT:]))[-1] / temperature
        tokens.append(an.multinomial(logits.softmax(), 1).item())
    return tokens[len(start) :]


def main(path=None, quick=False):
    if path:
        text = Path(path).read_text(encoding="utf-8")
    else:  # Its topics overlap, and no held-out paragraph should be in the training text.
        paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
        text = " ".join(" ".join(paragraphs).split())
    letters, tokens = np.unique(list(text[:100_000] if quick else text), return_inverse=True)
    training, held_out = map(windows, np.split(tokens, [len(tokens) * 9 // 10]))

    an.seed(0)
    model, epochs = Transformer(len(letters), depth=1 if quick else 2), 3 if quick else 10
    schedule = optim.warmup(optim.cosine(0.01, epochs * len(training[0]) // BATCH), 50)
    opt = optim.AdamW(model.parameters(), schedule)
    history = an.fit(
        model, *training, loss=next_character_loss, optimizer=opt, epochs=epochs,
        batch_size=BATCH, validation=held_out, max_grad_norm=1.0,
    )  # fmt: skip

    loss, baseline = history.val_loss[-1], bigram_loss(training, held_out, len(letters))
    print(f"Held-out loss: {loss:.2f} nats a character; a bigram model's: {baseline:.2f}")
    written = "".join(letters[sample(model.eval(), held_out[0][0], 100 if quick else 400)])
    print(written)
    return loss, baseline, written


if __name__ == "__main__":
    main(*sys.argv[1:2])
