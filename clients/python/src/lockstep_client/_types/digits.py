"""Patterns for ranges of digits, since JSON Schema has no bounds for what a string holds."""

from collections.abc import Iterable

MAX_DIGIT_COUNT = 32  # As many as the server allows in a number by default.


def either(alternatives: Iterable[str]) -> str:
    """A pattern that can be joined to others."""
    listed = list(alternatives)
    return listed[0] if len(listed) == 1 else f"({'|'.join(listed)})"


def digit_run(least: int, most: int) -> str:
    if least == most:
        return r"\d" * least if least < 3 else rf"\d{{{least}}}"
    return r"\d?" if most == 1 else rf"\d{{{least},{most}}}"


def _digit(first: int, last: int) -> str:
    if last - first == 9:
        return r"\d"
    return str(first) if first == last else f"[{first}{'-' * (last - first > 1)}{last}]"


def _naturals(low: int, high: int) -> list[str]:
    """Splits the range into blocks such as 25[0-5], whose last digits are free."""
    blocks = []
    while low <= high:
        length, full_length = len(str(low)), len(str(high + 1)) - 1
        if low == 10 ** (length - 1) and length <= full_length:
            blocks.append(f"[1-9]{digit_run(length - 1, full_length - 1)}")
            low = 10**full_length
            continue
        free_count = 0
        while low and low % (size := 10 ** (free_count + 1)) == 0 and low + size - 1 <= high:
            free_count += 1
        size = 10**free_count
        head, first = divmod(low // size, 10)
        last = min(9, first + (high - low + 1) // size - 1)
        blocks.append(f"{head or ''}{_digit(first, last)}{digit_run(free_count, free_count)}")
        low += (last - first + 1) * size
    return blocks


def integers(low: int | None, high: int | None) -> str:
    """Matches each integer from `low` to `high` in one way: without leading zeros, and not -0."""
    if low is None and high is None:
        return f"(0|-?[1-9]{digit_run(0, MAX_DIGIT_COUNT - 1)})"
    most = 10**MAX_DIGIT_COUNT - 1
    low, high = -most if low is None else low, most if high is None else high
    negative = [f"-{block}" for block in _naturals(max(1, -high), -low)]
    return either([*negative, *_naturals(max(0, low), high)] or ["(?!)"])


def not_past(limit: str, *, is_upper: bool) -> str:
    """A lookahead that refuses texts of the limit's layout that sort after it, or before it.

    For the lower limit "20:15", what it refuses is `[01]|20:(0|1[0-4])`.
    """
    past: list[str] = []
    for character in reversed(limit):
        past = [character + either(past)] if past else []
        if character.isdigit():
            first, last = (int(character) + 1, 9) if is_upper else (0, int(character) - 1)
            past = [_digit(first, last), *past] if first <= last else past
    return f"(?!{'|'.join(past)})" if past else ""
