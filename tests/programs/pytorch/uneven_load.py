"""Steady training. The rank that is given, if any, takes far longer to prepare its batches."""

import sys

import torch
from case import RANK, ready, small_net, start, step, wrap


def augment(batch, rounds):
    for _ in range(rounds):
        batch = batch.roll(1, 0).clamp(-3, 3)
    return batch


start()
model = wrap(small_net())
ready()
while True:
    step(model, augment(torch.randn(8, 16), 3000 if sys.argv[1:] == [str(RANK)] else 200))
