"""Printing mathematics where the output takes few characters, as a pipe on Windows does."""

import sys
import unicodedata

_SPELLINGS = {
    "∂": "d", "∇": "grad ", "−": "-", "×": "x", "·": "*", "⊙": "*", "±": "+/-", "′": "'",
    "‖": "|", "…": "...", "█": "#", "∞": "inf", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~",
    "→": "->", "←": "<-", "√": "sqrt", "ᵀ": "^T", "Σ": "sum",
}  # fmt: skip


def encodable(text: str) -> str:
    """`text` as it is if standard output can encode it. Otherwise its symbols are spelt in ASCII.

    Under cp1252, "∂C/∂W₁ = δ aᵀ" becomes "dC/dW1 = delta a^T".
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "".join(c if c.isascii() or c.encode(encoding, "ignore") else _spelt(c) for c in text)


def _spelt(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    plain = unicodedata.normalize("NFKC", character)  # subscripts and superscripts, for example
    if plain != character:
        return encodable(plain)
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        letter = name.split()[-1]
        return letter.title() if character.isupper() else letter.lower()
    return ascii(character)[1:-1]
