"""Rewrite the table of spellings in pytorch.md, from the one behind the errors."""

import re
from pathlib import Path

from autonn.core.spellings import SPELLINGS

PAGE = Path(__file__).with_name("pytorch.md")


def updated_page():
    table = "".join(f"| {theirs} | {ours} |\n" for theirs, ours in SPELLINGS.items())
    pattern = r"(?<=\n\| PyTorch \| autonn \|\n\|---\|---\|\n)(\|.*\n)*"
    return re.sub(pattern, lambda _: table, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
