"""Lockstep's masks and compiles beside those of llguidance, GLRMask and XGrammar.

Every engine runs on one core with o200k, on the `accept` texts of the schemas that it and Lockstep
both pass, and compiles afresh for each text. A mask's time includes taking the token before it.
"""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import data, grammar_stream, lark_programs
from benchmarks.check_batch import check
from benchmarks.data import Row
from benchmarks.options import add_data_option, make_parser, positive
from benchmarks.peer_engines import PEERS
from benchmarks.peers import Peers
from benchmarks.timings import Summary, TextTiming

PARTS = ["schemas", "lark", "service"]
MASK_SHARE_TARGET = 1 / 8
COMPILE_SHARE_TARGET = 1 / 5
MEMORY_TARGET_MEGABYTES = 500


def time_lockstep(build: Path, o200k: Path, rows: list[Row]) -> list[list[TextTiming]]:
    """In a new process, with a line of the batch for each text."""
    lines = [row | {"accept": [text], "reject": []} for row in rows for text in row["accept"]]
    timings = (
        TextTiming(result.compile_us + result.mask_us[0], result.mask_us[1:])
        for result in check(build, lines, o200k)
    )
    return [[next(timings) for _ in row["accept"]] for row in rows]


def passed_by_lockstep(build: Path, o200k: Path, rows: list[Row]) -> list[Row]:
    return [result.row for result in check(build, rows, o200k) if result.has_passed()]


def time_second_use(build: Path, o200k: Path, rows: list[Row]) -> Summary:
    """Each schema's second text, under the grammar that has read its first."""
    firsts = check(
        build, [row | {"accept": row["accept"][:1], "reject": []} for row in rows], o200k
    )
    both = check(build, [row | {"accept": row["accept"][:2], "reject": []} for row in rows], o200k)
    seconds = (two.mask_us[len(one.mask_us) :] for one, two in zip(firsts, both, strict=True))
    return Summary.of([TextTiming(times[0], times[1:]) for times in seconds])


def print_ratio(what: str, ratio: float, target: float, peer: str = "llguidance") -> None:
    verdict = "met" if ratio <= target else "MISSED"
    print(f"- {what}: {ratio:.3f} times {peer}'s; target {target:.3f}: {verdict}")


def print_targets(ours: Summary, theirs: Summary) -> None:
    for what, ratio, target in [
        ("mask mean", ours.mask_mean_us / theirs.mask_mean_us, MASK_SHARE_TARGET),
        ("mask p99", ours.mask_p99_us / theirs.mask_p99_us, MASK_SHARE_TARGET),
        (
            "compile and first mask p50",
            ours.first_p50_us / theirs.first_p50_us,
            COMPILE_SHARE_TARGET,
        ),
        (
            "compile and first mask p99",
            ours.first_p99_us / theirs.first_p99_us,
            COMPILE_SHARE_TARGET,
        ),
    ]:
        print_ratio(f"First texts, {what}", ratio, target)


def summarize(rows: list[Row], timings: list[list[TextTiming]]) -> dict[str, Summary]:
    # Lockstep's cache for a vocabulary outlives a grammar, so a schema's later texts profit from
    # its first one. First texts show the cost of a schema that was never seen.
    firsts: dict[str, TextTiming] = {}
    for row, texts in zip(rows, timings, strict=True):
        firsts.setdefault(row["grammar"], texts[0])
    return {
        "All texts": Summary.of([text for texts in timings for text in texts]),
        "First texts": Summary.of(list(firsts.values())),
    }


def compare_schemas(
    options: argparse.Namespace, peers: Peers, name: str, o200k: Path, rows: list[Row]
) -> None:
    peer = PEERS[name]
    if peer.is_slow_to_compile:
        rows = data.sample(rows, options.slow_sample)
    print(f"{peer.title} on {len(rows)} schemas", file=sys.stderr)
    run = peers.run(name, o200k, rows, options.time_limit)
    failures = ", ".join(f"{count} {why}" for why, count in run.failures.most_common())
    print(f"\n## Schemas: {peer.title} {peers.version(name)}\n")
    print(f"It passes {len(run.passed)} of {len(rows)} that Lockstep passes", end="")
    print(f" ({failures}).\n" if failures else ".\n")
    if not run.passed:
        return
    common = [row for row, _ in run.passed]
    theirs = summarize(common, [texts for _, texts in run.passed])
    ours = summarize(common, time_lockstep(options.build, o200k, common))
    print(Summary.HEADER)
    for scope in ours:
        print(ours[scope].line(f"Lockstep, {scope.lower()}"))
        print(theirs[scope].line(f"{peer.title}, {scope.lower()}"))
    print(
        f"\n- {peer.title}: {run.overhead_us:.2f} µs of binding overhead taken off each mask; "
        f"vocabulary warm-up {run.warm_up_ms:.0f} ms; peak memory {run.peak_bytes / 1e6:.0f} MB, "
        "with Python and its libraries"
    )
    if name == "llguidance":
        print_targets(ours["First texts"], theirs["First texts"])
    repeated = [(row, texts[1]) for row, texts in run.passed if len(texts) > 1]
    if name == "glrmask" and repeated:
        warm = time_second_use(options.build, o200k, [row for row, _ in repeated]).mask_mean_us
        peers_mean = Summary.of([timing for _, timing in repeated]).mask_mean_us
        print_ratio(f"Second use, mask mean of {warm:.1f} µs", warm / peers_mean, 1, peer.title)


def compare_lark(
    options: argparse.Namespace, peers: Peers, o200k: Path, schemas: list[Row]
) -> None:
    print("Lark grammars", file=sys.stderr)
    rows = lark_programs.rows(peers.folder / "syncode", schemas)
    passed = passed_by_lockstep(options.build, o200k, rows)
    run = peers.run("llguidance", o200k, rows, options.time_limit)
    print(f"\n## Lark grammars: llguidance {peers.version('llguidance')}\n\n{Summary.HEADER}")
    ratios, left_out = {}, []
    for title in sorted({row["id"] for row in rows}):
        own = [row for row in passed if row["id"] == title]
        peer = [(row, texts[0]) for row, texts in run.passed if row["id"] == title]
        common = [(row, timing) for row, timing in peer if row in own]
        if not common:
            left_out.append(f"- {title}: Lockstep takes {len(own)} texts, llguidance {len(peer)}")
        if not own:
            continue
        timings = time_lockstep(options.build, o200k, [row for row, _ in common] or own)
        ours = Summary.of([texts[0] for texts in timings])
        print(ours.line(f"{title}: Lockstep"))
        if common:
            theirs = Summary.of([timing for _, timing in common])
            print(theirs.line(f"{title}: llguidance"))
            ratios[title] = ours.mask_p99_us / theirs.mask_p99_us
    print("", *left_out, sep="\n")
    for title, ratio in ratios.items():
        print_ratio(f"{title}, mask p99", ratio, 1)


def measure_service(build: Path, o200k: Path, rows: list[Row]) -> None:
    print(f"lockstep-grammar on {len(rows)} schemas", file=sys.stderr)
    run = grammar_stream.measure(build, data.Vocabulary.load(o200k), rows)
    print(f"\n## The service, from a Python client: {len(rows)} schemas\n\n{Summary.HEADER}")
    print(Summary.of(run.texts).line("Lockstep over gRPC, with its grammar cache"))
    print(f"\n- A round trip that does nothing: {run.empty_round_trip_us:.0f} µs at the median")
    print(f"- Sending, indexing and warming the vocabulary: {run.warm_up_ms:.0f} ms")
    megabytes = run.peak_bytes / 1e6
    verdict = "met" if megabytes < MEMORY_TARGET_MEGABYTES else "MISSED"
    print(f"- Peak memory: {megabytes:.0f} MB; target {MEMORY_TARGET_MEGABYTES}: {verdict}")


def parse_options() -> argparse.Namespace:
    parser = make_parser("masks", __doc__)
    add_data_option(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--sample", type=positive, metavar="N", help="schemas (default: all)")
    parser.add_argument(
        "--slow-sample",
        type=positive,
        default=100,
        metavar="N",
        help="schemas for GLRMask and XGrammar (default: 100)",
    )
    parser.add_argument(
        "--time-limit",
        type=positive,
        default=20,
        metavar="SECONDS",
        help="for a peer on one text, after which it fails the schema (default: 20)",
    )
    parser.add_argument(
        "--upgrade-peers", action="store_true", help="install their newest versions"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    o200k = data.unpack_o200k(options.data, options.cache)
    rows = data.sample(data.read_rows(options.data / data.SCHEMAS), options.sample)
    with_texts = [row for row in rows if row.get("accept")]
    if not with_texts:
        sys.exit("no schema of the sample has an `accept` text")

    if {"schemas", "lark"} & set(options.parts):
        peers = Peers(options.cache, options.upgrade_peers)
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(cores)})  # The engines' processes inherit it.
        if "schemas" in options.parts:
            passed = passed_by_lockstep(options.build, o200k, with_texts)
            for name in options.peers:
                compare_schemas(options, peers, name, o200k, passed)
                sys.stdout.flush()
        if "lark" in options.parts:
            compare_lark(options, peers, o200k, with_texts)
        os.sched_setaffinity(0, cores)
    if "service" in options.parts:
        measure_service(options.build, o200k, rows)


if __name__ == "__main__":
    main()
