"""How a row's figures are written in a table."""

from cbirbench.reports.comparisons import paired_change
from cbirbench.reports.rows import Row

Table = list[list[str]]  # the header, then the rows


def score(row: Row) -> str:
    low, high = row.intervals["map"]
    return f"{row.metrics['map']:.4f} ({low:.3f} to {high:.3f})"


def score_and_deviation(row: Row) -> str:
    deviation = row.deviation("map")
    if deviation is None:
        return f"{row.metrics['map']:.4f}"
    return f"{row.metrics['map']:.4f} ± {deviation:.4f}"


def difference(row: Row, base: Row) -> str:
    """In bold if its interval excludes 0."""
    change, (low, high) = paired_change(base, row)
    text = f"{change:+.4f} ({low:+.4f} to {high:+.4f})"
    return f"**{text}**" if low > 0 or high < 0 else text


def span(values: list[float]) -> str:
    return f"{min(values):.1f} to {max(values):.1f}"
