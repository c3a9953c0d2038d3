"""Prints Markdown tables, and whether a target was met."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def verdict(text: str, is_met: bool) -> bool:
    print(f"- {text}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met
