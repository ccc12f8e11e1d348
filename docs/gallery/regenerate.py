"""Run the code in the README and on the gallery page, and keep the pictures that it writes."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent

for page, target in ((DOCS.parent / "README.md", DOCS), (DOCS / "gallery.md", DOCS / "gallery")):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(DOCS.parent / "examples", "examples")
        blocks = re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))
        exec("\n".join(blocks), {})
        for picture in Path().glob("*.svg"):
            print("Wrote", shutil.copy(picture, target))
