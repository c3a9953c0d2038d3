"""Repeats two studies of how greedy decoding changes with batch size, threads and precision."""
