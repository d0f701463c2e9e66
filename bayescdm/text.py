"""Formatting of counts and lists for messages."""

from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """Return ``"1 item"`` or ``"2,000 items"``."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    """Return ``"a, b and c"``, or ``"a, b and 5 more"`` above ``max_count`` names."""
    words = list(map(str, names))
    if len(words) > max_count + 1:
        words[max_count:] = [f"{len(words) - max_count:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
