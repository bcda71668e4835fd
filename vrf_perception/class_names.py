"""The one rule by which two spellings name the same class."""

import re
from collections.abc import Iterable, Sequence


def find_classes(names: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each name's index in `known`, or -1. An exact spelling wins over one that differs in case or separators."""
    rows = range(len(known) - 1, -1, -1)  # so that the first of two equal names is kept
    exact, loose = {known[row]: row for row in rows}, {class_key(known[row]): row for row in rows}
    return [exact.get(name, loose.get(class_key(name), -1)) for name in names]


def class_key(name: str) -> str:
    """The name in lower case, without spaces, dashes or underscores.

    A separator between two digits becomes a space, so that numbered classes such as "1-12" and "11-2" stay different.
    """
    words = re.sub(r"[\s_-]+", " ", name.casefold())
    return re.sub(r"(?<!\d) | (?!\d)", "", words)
