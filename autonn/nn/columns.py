"""The columns that a model was trained on. A model reads them by position, so order matters."""

from collections.abc import Sequence

Columns = tuple[str, ...]


def columns_of(data: object) -> Columns | None:
    """The names of a table's columns, as text. An array has none."""
    names = getattr(data, "columns", None)
    return None if names is None else tuple(map(str, names))


def require_columns(expected: Sequence[Columns | None], inputs: Sequence[object]) -> None:
    """Raise if a table among `inputs` lacks the columns that `expected` has at its position."""
    for wanted, data in zip(expected, inputs, strict=False):
        if wanted is None:
            continue
        found = columns_of(data) or _labels_of_row(data, wanted)
        if found and found != wanted and not _is_unnamed(found, wanted):
            raise ValueError(
                f"The model was trained on the columns {list(wanted)}, but got {list(found)}. "
                "Select the same ones in the same order, as in frame[columns]. To go by position "
                "instead, pass frame.to_numpy()."
            )


def _labels_of_row(data: object, wanted: Columns) -> Columns | None:
    """One row of a DataFrame is a Series, whose index holds the names of the columns."""
    if not (hasattr(data, "iloc") and hasattr(data, "index")):
        return None
    labels = tuple(map(str, data.index))
    return labels if set(labels) == set(wanted) else None


def _is_unnamed(found: Columns, wanted: Columns) -> bool:
    """`pd.DataFrame(array)` only numbers its columns, and so is as positional as the array."""
    numbers = [tuple(map(str, range(len(names)))) for names in (found, wanted)]
    return (found == numbers[0] or wanted == numbers[1]) and set(found).isdisjoint(wanted)
