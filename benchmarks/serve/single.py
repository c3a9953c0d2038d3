"""One stream at a time: decode speed with and without a constraint and drafts, and accuracy."""

import contextlib
import sys
from dataclasses import dataclass, field
from statistics import median

from tokenizers import Tokenizer

from benchmarks.serve import scoring
from benchmarks.serve.clients import Client, Request, growth
from benchmarks.serve.engines import LLAMA, LOCKSTEP, Engines, Variant
from benchmarks.serve.replies import Reply, decode_tokens_per_second, spread
from benchmarks.verdicts import print_table, verdict

OURS = Variant(LOCKSTEP, is_constrained=True, has_drafts=True)
OURS_NO_DRAFTS = Variant(LOCKSTEP, is_constrained=True, has_drafts=False)
FREE = Variant(LOCKSTEP, is_constrained=False, has_drafts=True)
FREE_NO_DRAFTS = Variant(LOCKSTEP, is_constrained=False, has_drafts=False)
PEER = Variant(LLAMA, is_constrained=True, has_drafts=False)
PEER_DRAFTS = Variant(LLAMA, is_constrained=True, has_drafts=True)
VARIANTS = [OURS, OURS_NO_DRAFTS, FREE, FREE_NO_DRAFTS, PEER, PEER_DRAFTS]

SPEEDUP_TARGETS = {FREE_NO_DRAFTS: 1.8, PEER: 2.5}
VALUE_PERCENT_TARGET = 50


@dataclass
class Series:
    """One variant on one set of requests."""

    rounds: list[list[Reply]] = field(default_factory=list)
    pass_count: float = 0

    def replies(self) -> list[Reply]:
        return [reply for replies in self.rounds for reply in replies]

    def speeds(self) -> list[float]:
        return [decode_tokens_per_second(replies) for replies in self.rounds]


@dataclass(frozen=True)
class Comparison:
    requests: list[Request]
    series: dict[Variant, Series]

    def run_round(self, clients: dict[Variant, Client]) -> None:
        """The variants take turns at each request, so that a noisy machine slows them alike."""
        before = {variant: clients[variant].metrics() for variant in self.series}
        turns = [
            [clients[variant].stream(request) for variant in self.series]
            for request in self.requests
        ]
        for index, (variant, series) in enumerate(self.series.items()):
            series.rounds.append([turn[index] for turn in turns])
            grown = growth(before[variant], clients[variant])
            series.pass_count += grown.get("engine_steps_total", 0)

    def speedups(self, other: Variant) -> list[float]:
        pairs = zip(self.series[OURS].speeds(), self.series[other].speeds(), strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def value_percent(self, variant: Variant, tokenizer: Tokenizer) -> float:
        outputs = [reply.token_ids for reply in self.series[variant].replies()]
        value_count = sum(scoring.value_token_count(tokenizer, output) for output in outputs)
        return 100 * value_count / sum(map(len, outputs))

    def _quality(self, variant: Variant, tokenizer: Tokenizer) -> list[str]:
        texts = [reply.text for reply in self.series[variant].rounds[0]]
        expected = [request.task.expected for request in self.requests]
        right_count = sum(map(scoring.right_field_count, expected, texts))
        return [
            f"{self.value_percent(variant, tokenizer):.0f}%",
            f"{sum(scoring.parse(text) is not None for text in texts)} of {len(texts)}",
            f"{right_count} of {sum(map(len, expected))}",
        ]

    def report(self, title: str, tokenizer: Tokenizer) -> None:
        rows = []
        for variant, series in self.series.items():
            token_count = sum(reply.token_count for reply in series.replies())
            rows.append(
                [
                    variant,
                    spread(series.speeds()),
                    spread(self.speedups(variant), 2),
                    token_count // len(series.rounds),
                    f"{token_count / series.pass_count:.2f}" if series.pass_count else "",
                    *(self._quality(variant, tokenizer) if variant.is_constrained else [""] * 3),
                ]
            )
        header = [f"{title}, {len(self.requests)} requests", "Decode, tokens a second"]
        header += ["First row over this", "Tokens", "Tokens a pass"]
        print_table([*header, "Value tokens", "Whole JSON", "Right fields"], rows)

    def digest_matches(self) -> list[bool]:
        return [
            drafted.digest == plain.digest
            for on, off in ((OURS, OURS_NO_DRAFTS), (FREE, FREE_NO_DRAFTS))
            if on in self.series
            for drafted, plain in zip(
                self.series[on].replies(), self.series[off].replies(), strict=True
            )
        ]


def run(
    engines: Engines, extraction: list[Request], free_text: list[Request], round_count: int
) -> None:
    fields = Comparison(extraction, {variant: Series() for variant in VARIANTS})
    prose = Comparison(free_text, {each: Series() for each in VARIANTS if each.is_constrained})
    for number in range(1, round_count + 1):
        print(f"One client: round {number} of {round_count}", file=sys.stderr)
        with contextlib.ExitStack() as stack:
            clients = {each: stack.enter_context(engines.start(each, 1)) for each in VARIANTS}
            fields.run_round(clients)
            prose.run_round(clients)

    tokenizer = Tokenizer.from_file(str(engines.model / "tokenizer.json"))
    print("\n## One client\n")
    fields.report("Extraction", tokenizer)
    prose.report("Free text", tokenizer)
    for other, target in SPEEDUP_TARGETS.items():
        speedups = fields.speedups(other)
        text = f"Constrained extraction decodes {spread(speedups, 2)} times as fast as {other}"
        verdict(f"{text}; target {target}", median(speedups) >= target)
    percent = fields.value_percent(OURS, tokenizer)
    text = f"{percent:.1f}% of its tokens are values; target {VALUE_PERCENT_TARGET}%"
    verdict(text, percent >= VALUE_PERCENT_TARGET)
    matches = fields.digest_matches() + prose.digest_matches()
    text = f"{sum(matches)} of {len(matches)} digests are the same with and without drafts"
    verdict(text, all(matches))
