"""The interactive page of a six-block transformer: time to write, size, and time for each click.

The clicks need Playwright, which the test install has, and Chromium on PATH.
"""

import importlib.util
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import autonn as an
from autonn import nn

# In the browser: from a click until the next frame has been painted.
CLICK = """element => new Promise(done => {
    const start = performance.now();
    element.dispatchEvent(new MouseEvent("click", {bubbles: true}));
    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
})"""
CLICKS = {
    "step": "#next",
    "open a block": "[aria-label^='Open 1.layers.2 ']",
    "open its attention": "[aria-label*='self_attn ']",
    "show its weights": "[aria-label^='A₃']",
    "go back": "#trail button",
}


def transformer(blocks=6):
    """The model and its loss: width 128, 4 heads, 64 tokens, batch 12."""
    an.seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    encoder = nn.TransformerEncoder(layer, blocks)
    model = nn.Sequential(nn.Embedding(1000, 128), encoder, nn.Linear(128, 1000))
    tokens = np.random.default_rng(0).integers(1000, size=(12, 64))
    return model, nn.cross_entropy(model(tokens).reshape(-1, 1000), tokens.ravel())


def time_clicks(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(path.as_uri())
        for what, selector in CLICKS.items():
            seconds = page.locator(selector).first.evaluate(CLICK) / 1000
            print(f"  {what}: {seconds:.3f} s (goal 0.1 s)")


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.html")
        for blocks in (6, 12, 24):  # the first is the goal, and the others show the growth
            _model, loss = transformer(blocks)
            start = time.perf_counter()
            an.draw(loss, path)
            seconds, megabytes = time.perf_counter() - start, path.stat().st_size / 1e6
            goal = " (goals 3 s and 5 MB)" * (blocks == 6)
            print(f"{blocks} blocks: written in {seconds:.2f} s, {megabytes:.2f} MB{goal}")
            if blocks == 6 and importlib.util.find_spec("playwright"):
                time_clicks(path)


if __name__ == "__main__":
    main()
