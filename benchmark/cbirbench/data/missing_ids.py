"""Words that stand where an id is not known."""

import re
from collections.abc import Mapping

_MISSING = re.compile(
    r"\W*(?:n\W?a|nan|none|null|missing|unk(?:nown)?|not\W?(?:known|available)|anon(?:ymous|ymi[sz]ed)?)?\W*|-1", re.I
)


def is_missing(id: str) -> bool:
    return _MISSING.fullmatch(id) is not None


def with_one_unknown_group(groups: Mapping[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The groups by item id, and a note. Images of no known patient may be of one, so they stay together."""
    words = set(filter(is_missing, set(groups.values())))
    if not words:
        return dict(groups), ()
    name, count = min(words), sum(group in words for group in groups.values())
    note = (
        f"Images with a word such as 'unknown' or 'NA' for their group: {count:,}. They are kept together as one "
        "group, but any of them may also belong to a known one."
    )
    return {id: name if group in words else group for id, group in groups.items()}, (note,)
