"""Markdown tables."""

from collections.abc import Iterable, Sequence


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Floats get three significant digits."""

    def line(cells: Sequence[object]) -> str:
        texts = (
            f"{cell:#.3g}".rstrip(".") if isinstance(cell, float) else str(cell) for cell in cells
        )
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)]) + "\n"
