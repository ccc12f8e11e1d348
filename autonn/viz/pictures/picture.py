"""A `graphviz.Digraph` that renders with the Graphviz inside pygraphviz, and so needs no `dot`."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import graphviz

from autonn.viz.pictures.markup import FONT, LINE, MUTED

Key = TypeVar("Key")

SUFFIXES = (".svg", ".png", ".pdf", ".dot")
_stderr_lock = threading.Lock()


@contextmanager
def _silenced() -> Iterator[None]:
    """Graphviz's libraries complain about system fonts straight to the process's stderr."""
    with open(os.devnull, "wb") as nowhere, _stderr_lock:
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def parsed(source: str) -> Any:
    """DOT text as a graph of pygraphviz, which is imported here so that only pictures need it."""
    try:
        import pygraphviz
    except ImportError as error:
        raise ImportError(
            "Pictures need pygraphviz, which has no wheels for Windows on ARM, musl or "
            "free-threaded Python. Install Graphviz and a C compiler, then run "
            "`pip install pygraphviz`. explain and diagnose work without it."
        ) from error
    return pygraphviz.AGraph(string=source)


def rendered(source: str, format: str, engine: str) -> bytes:
    graph = parsed(source)
    with _silenced():
        return graph.draw(format=format, prog=engine)


def measure(labels: dict[Key, str]) -> dict[Key, tuple[float, float]]:
    """The width and height in points that each HTML label takes, in the fonts at hand."""
    numbers = {label: str(k) for k, label in enumerate(dict.fromkeys(labels.values()))}
    sheet = Picture.with_positions("")
    for label, number in numbers.items():
        sheet.node(number, f"<{label}>")
    nodes = json.loads(rendered(sheet.source, "json0", "nop2")).get("objects", [])
    sizes = {x["name"]: (72 * float(x["width"]), 72 * float(x["height"])) for x in nodes}
    return {key: sizes[numbers[label]] for key, label in labels.items()}


class Picture(graphviz.Digraph):  # type: ignore[misc]
    @classmethod
    def with_positions(cls, label: str) -> Self:
        """An empty picture whose nodes and edges will say where they go."""
        return cls(
            graph_attr={
                "layout": "nop2", "rankdir": "LR", "pad": "0.2",
                "label": label, "labelloc": "t", "labeljust": "l", **FONT,
            },
            node_attr={"shape": "plain", "pos": "0,0", **FONT},
            edge_attr={
                "color": LINE, "penwidth": "1.5", "arrowsize": "0.7", "fontsize": "15",
                **FONT, "fontcolor": MUTED,
            },
        )  # fmt: skip

    def pipe(
        self,
        format: str | None = None,
        renderer: str | None = None,
        formatter: str | None = None,
        neato_no_op: int | None = None,
        quiet: bool = False,
        *,
        engine: str | None = None,
        encoding: str | None = None,
    ) -> Any:
        """The rendered picture, as bytes, or as text if there is an `encoding`."""
        graph = parsed(self.source)
        format = format or self.format
        if format not in graphviz.FORMATS:
            raise ValueError(f"Unknown format {format!r}. Use 'svg', 'png' or 'pdf'.")
        if format == "png" and not graph.graph_attr.get("size"):
            graph.graph_attr["size"] = "60,60"  # inches at most; more pixels would take minutes
        format = ":".join(filter(None, [format, renderer, formatter]))
        with _silenced():
            data = graph.draw(format=format, prog=engine or self.engine)
        return data.decode(encoding) if encoding else data

    def render(
        self,
        filename: Any = None,
        directory: Any = None,
        view: bool = False,
        cleanup: bool = False,
        format: str | None = None,
        *,
        outfile: Any = None,
        engine: str | None = None,
        **viewer_options: bool,
    ) -> str:
        """Write the picture, and its source unless `cleanup`, as `Digraph.render` does."""
        if outfile:
            path = Path(directory or self.directory, outfile)
            filename = filename or Path(outfile).with_suffix(".gv")
            format = format or path.suffix[1:]
        else:
            format = format or self.format
            path = Path(directory or self.directory, f"{filename or self.filename}.{format}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.pipe(format, engine=engine))
        if not cleanup:
            self.save(filename, directory=directory)
        if view:
            graphviz.view(path)
        return str(path)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the one file `path`, in the format of its suffix."""
        suffix = Path(path).suffix.lower()
        if suffix not in SUFFIXES:
            raise ValueError(
                f"Cannot draw to {str(path)!r}. End the name in {', '.join(SUFFIXES)}, or for "
                "draw also in .html."
            )
        data = self.source.encode() if suffix == ".dot" else self.pipe(suffix[1:])
        Path(path).write_bytes(data)
