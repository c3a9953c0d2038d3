"""Applies bitmasks to logits on any device."""

import torch


def apply_bitmask(logits: torch.Tensor, bitmask: torch.Tensor) -> None:
    """In place. `bitmask` is int32 of [row, word], on the logits' device, with a bit for each."""
    bits = 1 << torch.arange(8, dtype=torch.uint8, device=logits.device)
    is_forbidden = (bitmask.view(torch.uint8)[:, :, None] & bits) == 0
    logits.masked_fill_(is_forbidden.flatten(1)[:, : logits.shape[1]], -torch.inf)
