"""A streamed reply as its client saw it, and the speeds of several."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median


@dataclass(frozen=True)
class Arrival:
    """A message that held tokens."""

    seconds: float  # Since the request was sent.
    token_count: int


@dataclass(frozen=True)
class Reply:
    arrivals: list[Arrival]
    text: str
    token_ids: list[int]
    digest: str = ""  # Lockstep's alone.

    @property
    def token_count(self) -> int:
        return sum(arrival.token_count for arrival in self.arrivals)

    def gap_seconds(self) -> list[float]:
        return [later.seconds - earlier.seconds for earlier, later in pairwise(self.arrivals)]


def decode_tokens_per_second(replies: list[Reply]) -> float:
    """Leaves out all of the first message, whose tokens were paid for by the prefill."""
    token_count = sum(reply.token_count - reply.arrivals[0].token_count for reply in replies)
    return token_count / sum(sum(reply.gap_seconds()) for reply in replies)


def spread(rounds: list[float], digit_count: int = 1) -> str:
    """The median, and the range if there is one."""
    middle, low, high = (f"{pick(rounds):.{digit_count}f}" for pick in (median, min, max))
    return f"{middle} ({low} to {high})" if len(rounds) > 1 else middle
