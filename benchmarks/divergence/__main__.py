"""How greedy outputs change with batch size, threads and precision, in Lockstep and its peers.

Each run is kept in the cache, and is made again only if its program or its settings change.
"""

import math
import os
from pathlib import Path

import transformers
from huggingface_hub import snapshot_download

from benchmarks.divergence.experiment import PEERS, Experiment
from benchmarks.divergence.prompts import PROMPTS
from benchmarks.options import make_parser, positive


def margin(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def fetch(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    return Path(
        snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
    )


def main() -> None:
    parser = make_parser("divergence", __doc__)
    add = parser.add_argument
    add(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a folder or a Hugging Face name (default: %(default)s)",
    )
    add("--device", choices=["cpu", "cuda"], default="cpu", help="of every engine")
    add(
        "--prompts",
        type=positive,
        default=len(PROMPTS),
        metavar="N",
        help="the first N of %(default)s",
    )
    add("--max-tokens", type=positive, default=256, metavar="N")
    add("--batches", type=positive, nargs="+", default=[1, 4, 8, 16], metavar="N")
    add(
        "--threads",
        type=positive,
        default=len(os.sched_getaffinity(0)),
        metavar="N",
        help="the largest batch also runs on one",
    )
    add("--peers", nargs="*", choices=PEERS, default=PEERS[:2], help="default: the first two")
    gate = parser.add_mutually_exclusive_group()
    gate.add_argument("--margin", type=margin, help="of the gate (default: Lockstep's)")
    gate.add_argument(
        "--margins",
        type=margin,
        nargs="+",
        metavar="MARGIN",
        help="only compare these, at the largest batch",
    )
    add(
        "--plot",
        type=Path,
        default=Path("divergence.svg"),
        metavar="FILE",
        help="default: %(default)s",
    )
    add("--fresh", action="store_true", help="make every run again")
    options = parser.parse_args()
    if options.prompts > len(PROMPTS):
        parser.error(f"--prompts: there are {len(PROMPTS)}")
    if not options.margins and len(set(options.batches)) == options.threads == 1:
        parser.error("one batch size on one thread leaves nothing to compare")
    if not options.plot.parent.is_dir():
        parser.error(f"{options.plot.parent}: no such folder")
    try:
        model = fetch(options.model)
    except (OSError, ValueError) as error:
        parser.error(f"{options.model}: {error}")

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    print(f"# {options.model} on {options.device}")
    print(
        f"\n{options.prompts} model-written prompts, greedy, up to {options.max_tokens} new tokens"
    )
    experiment = Experiment(options, model)
    if options.margins:
        experiment.compare_margins(options.margins)
    else:
        experiment.compare_engines()


if __name__ == "__main__":
    main()
