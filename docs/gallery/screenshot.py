"""Take the picture of the interactive page that the docs show. It needs Playwright and Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import autonn as an
from autonn import nn

an.seed(0)
model = nn.MLP([2, 3, 1], activation="tanh", output="sigmoid")
loss = nn.mse_loss(model([[0, 0], [0, 1], [1, 0], [1, 1]]), [[0], [1], [1], [0]])
with sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_content(an.explore(loss).html)
    for _ in range(12):
        page.keyboard.press("ArrowRight")
    page.screenshot(path=Path(__file__).resolve().parent.parent / "page.png")
