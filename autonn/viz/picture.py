"""A `graphviz.Digraph` that renders with the Graphviz inside pygraphviz, and so needs no `dot`."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphviz
import pygraphviz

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


class Picture(graphviz.Digraph):  # type: ignore[misc]
    def pipe(
        self,
        format: str | None = None,
        *,
        engine: str | None = None,
        encoding: str | None = None,
        quiet: bool = False,
    ) -> Any:
        """The rendered picture, as bytes, or as text if there is an `encoding`."""
        graph = pygraphviz.AGraph(string=self.source)
        format = format or self.format
        if format not in graphviz.FORMATS:
            raise ValueError(f"Unknown format {format!r}. Use 'svg', 'png' or 'pdf'.")
        if format == "png" and not graph.graph_attr.get("size"):
            graph.graph_attr["size"] = "60,60"  # inches at most; more pixels would take minutes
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
            filename, format = (
                filename or Path(outfile).with_suffix(".gv"),
                format or path.suffix[1:],
            )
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
                f"Cannot draw to {str(path)!r}. End the name in {', '.join(SUFFIXES)}."
            )
        data = self.source.encode() if suffix == ".dot" else self.pipe(suffix[1:])
        Path(path).write_bytes(data)
