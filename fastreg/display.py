"""Tables for a terminal and for a notebook. Users' names stay text in both."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .storage import Stored

Grid = Mapping[str, Sequence[Any] | np.ndarray]  # columns by heading

_MOST_ROWS = 240  # a longer table is cut to its first rows
_FIRST_ROWS = 60


def format_value(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))


def _length(grid: Grid) -> int:
    return len(next(iter(grid.values())))


def _cells(grid: Grid) -> tuple[list[list[str]], list[bool]]:
    """Rows of text, headings first, and for each column whether it holds text."""
    shown = _length(grid) if _length(grid) <= _MOST_ROWS else _FIRST_ROWS
    rows = [[format_value(column[i]) for column in grid.values()] for i in range(shown)]
    is_text = [shown > 0 and isinstance(column[0], str) for column in grid.values()]
    return [[format_value(heading) for heading in grid], *rows], is_text


def _footer(grid: Grid) -> list[str]:
    return [f"{_length(grid) - _FIRST_ROWS:,} more rows"] if _length(grid) > _MOST_ROWS else []


def _printable(paragraph: str) -> str:
    return "\n".join(map(format_value, paragraph.split("\n")))


def _paragraph_as_html(paragraph: str) -> str:
    return "<p>" + html.escape(paragraph).replace("\n", "<br/>") + "</p>"


def _as_text(grid: Grid) -> str:
    from wcwidth import wcswidth  # Chinese characters take two columns

    rows, is_text = _cells(grid)
    widths = [max(wcswidth(cell) for cell in column) for column in zip(*rows, strict=True)]

    def pad(cell: str, width: int, left: bool) -> str:
        gap = " " * (width - wcswidth(cell))
        return cell + gap if left else gap + cell

    lines = ["  ".join(map(pad, row, widths, is_text, strict=True)).rstrip() for row in rows]
    return "\n".join(lines + _footer(grid))


def _as_html(grid: Grid) -> str:
    rows, is_text = _cells(grid)

    def line(row: list[str], tag: str) -> str:
        sides = ("left" if left else "right" for left in is_text)
        cells = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    lines = [line(rows[0], "th"), *(line(row, "td") for row in rows[1:])]
    return f"<table>{''.join(lines)}</table>" + "".join(map(_paragraph_as_html, _footer(grid)))


class Summary(str):
    """Text that a notebook shows as HTML. It is made of paragraphs and tables."""

    blocks: tuple[str | Grid, ...]

    def __new__(cls, *blocks: str | Grid) -> "Summary":
        blocks = tuple(_printable(block) if isinstance(block, str) else block for block in blocks if block)
        self = super().__new__(cls, "\n\n".join(b if isinstance(b, str) else _as_text(b) for b in blocks))
        self.blocks = blocks
        return self

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = (_paragraph_as_html(block) if isinstance(block, str) else _as_html(block) for block in self.blocks)
        # The classes stop MathJax from reading a name with dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Table(Stored):
    """Named arrays, read as attributes or by key.

    With `rows` (their labels) each array is (*batch, rows); without, (*batch,).
    """

    def __init__(self, title: str, rows: Sequence[str] | None = None, /, **columns: Any) -> None:
        self.__dict__.update(title=title, rows=None if rows is None else tuple(rows), columns=columns)

    title: str
    rows: tuple[str, ...] | None
    columns: dict[str, Any]
    row_name = "term"
    _layout: Any = None  # of the batch, if that is known

    def about(self, layout: Any, row_name: str = "term") -> "Table":
        self.__dict__.update(_layout=layout, row_name=row_name)
        return self

    def to_frame(self) -> Any:
        """A row for each of the table's own, and for each fit of a batch."""
        arrays = np.broadcast_arrays(*map(np.asarray, self.columns.values()))
        columns = [(name, values.ravel()) for name, values in zip(self.columns, arrays, strict=True)]
        if self.rows is not None and any(self.rows):
            labels = np.arange(len(self.rows)) if self.row_name == "step" else np.array(self.rows, object)
            columns.insert(0, (self.row_name, np.broadcast_to(labels, arrays[0].shape).ravel()))
        if self._layout is not None:
            return self._layout.tabulate(columns, arrays[0].size // max(self._layout.count, 1))
        import pandas

        batch = arrays[0].shape[: arrays[0].ndim - (self.rows is not None)]
        keys = {f"axis_{axis}": places.ravel() for axis, places in enumerate(np.indices(arrays[0].shape)[: len(batch)])}
        return pandas.DataFrame(keys | dict(columns))

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("columns", ()):
            raise AttributeError(f"no column {name!r}; there are {', '.join(self.__dict__.get('columns', ()))}")
        return self.columns[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a table cannot be changed")

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.columns]

    def summary(self) -> Summary:
        shape = np.broadcast_shapes(*map(np.shape, self.columns.values()))
        is_lazy = any(getattr(column, "chunks", None) for column in self.columns.values())
        if len(shape) > 1 or is_lazy:
            return Summary(f"{self.title}: {', '.join(self.columns)}, each of shape {shape}")
        grid = {name: np.broadcast_to(column, shape).reshape(-1) for name, column in self.columns.items()}
        return Summary(self.title, grid if self.rows is None else {"": self.rows, **grid})

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
