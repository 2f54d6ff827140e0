"""Reading patients or slides from paths."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cbirbench.api.dataset import Item
from cbirbench.api.errors import InputError
from cbirbench.data.console import counted, tell
from cbirbench.data.pixels import file_of


def shown_path(item: Item) -> str:
    """The id, with its file's suffix put back."""
    file = file_of(item.image)
    return item.id if file is None or item.id.endswith(file.suffix) else item.id + file.suffix


def group_in(expression: re.Pattern[str], path: str) -> str:
    match = expression.search(path)
    return "/".join(filter(None, match.groups() or [match[0]])) if match else ""


def grouped_by_pattern(items: Sequence[Item], pattern: str, every: bool = True) -> list[Item]:
    """Each item with the group that the pattern's brackets, or else its whole match, find in its path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--group-from '{pattern}' is not a regular expression: {error}.") from None
    groups = [group_in(expression, shown_path(item)) for item in items]
    if not all(groups):
        missed = (
            f"--group-from '{pattern}' finds no group in {groups.count('')} of {len(items)} paths, such as "
            f"'{shown_path(items[groups.index('')])}'."
        )
        if every or not any(groups):
            raise InputError(f"{missed} Change it to match there too, with brackets round the patient or slide.")
        tell(missed)
    sizes = Counter(filter(None, groups)).values()
    examples = {groups[row]: shown_path(items[row]) for row in (0, len(items) // 2, len(items) - 1) if groups[row]}
    tell(
        f"--group-from read {counted(len(sizes), 'group')} of {min(sizes):,} to {max(sizes):,} images:"
        + "".join(f"\n  '{group}' from {path}" for group, path in examples.items())
    )
    return [replace(item, group=group or None) for item, group in zip(items, groups, strict=True)]
