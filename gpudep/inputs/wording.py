"""Lists of names in error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def listing(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, quoted, and a count of the rest."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def not_found(kind: str, name: object, choices: Iterable[object], place: str) -> str:
    """Say that `name` is not among `choices`, and offer the near ones."""
    names = [str(choice) for choice in choices]
    near = get_close_matches(str(name).casefold(), {n.casefold() for n in names}, n=5)
    matches = [n for folded in near for n in dict.fromkeys(names) if n.casefold() == folded]
    parts = str(name).split(",")
    if len(parts) > 1 and set(parts) <= set(names):
        advice = "Give its parts as separate names."
    elif matches:
        advice = f"Did you mean {' or '.join(map(repr, matches))}?"
    else:
        advice = f"It has {listing(names, 20) or 'none'}."
    return f"There is no {kind} {str(name)!r} in {place}. {advice}"
