"""Classifies texts in bulk, with each label's probability. Usage: classify.py [HOST:PORT]"""

import sys

from lockstep_client import Client, LockstepError

REVIEWS = ["I loved every page.", "It broke on the first day.", "Superb, and quick to arrive."]
LABELS = ["positive", "negative"]

with Client(*sys.argv[1:]) as client:
    prompts = [
        f"Review: {text}\nIs it positive or negative? Answer with one word." for text in REVIEWS
    ]
    results = client.bulk(prompts, choice=LABELS, choice_probabilities=True)
    for review, result in zip(REVIEWS, results, strict=True):
        if isinstance(result, LockstepError):
            sys.exit(f"{review}: {result}")
        print(f"{result.text} {result.choice_probabilities[result.text]:.2f} {review}")
