"""Progress and notices, on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log(message: str) -> None:
    console.print(message)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed_briefly(names: Sequence[str], most: int = 5) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def results_only() -> AbstractContextManager[object]:
    """Keep standard output for results, whatever plugins and libraries print."""
    return redirect_stdout(sys.stderr)


@contextmanager
def quietly() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


def tracked[T](steps: Iterable[T], what: str, total: int | None) -> Iterator[T]:
    """A progress bar on a terminal, and one line elsewhere."""
    if console.is_interactive:
        from rich.markup import escape
        from rich.progress import track

        yield from track(steps, escape(what), total, console=console, transient=True)
    else:
        log(what)
        yield from steps
