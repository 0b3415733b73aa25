"""Phrases that many messages share."""

import difflib
from collections.abc import Iterable


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest of `known`, or all of them."""
    known = sorted(known)
    by_lower_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=3)
    if near:
        return f"Did you mean {' or '.join(repr(by_lower_case[name]) for name in near)}?"
    return f"Choose from: {', '.join(known) or '(none)'}."


def first_few(texts: Iterable[str], most: int) -> str:
    """Lists at most `most` of `texts`, and counts the rest.

    Example:
        >>> first_few("abcde", 2)
        'a, b and 3 more'
    """
    texts = list(texts)
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
