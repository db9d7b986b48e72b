"""One batch as two halves, each on its own share of the cores.

A small network's operators are too short to spread over threads well, and such threads stall
each other when the computer is busy. Two halves side by side meet only once per step.
"""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

import torch
from torch import nn

from medquorum.training.hardware import Hardware
from medquorum.training.quick_layers import quick_layers

# From a copy of the network and a shard's number and items, to its loss and its accuracy.
Work = Callable[[nn.Module, int, Sequence[int]], tuple[torch.Tensor, float]]


class Shards:
    def __init__(self, network: nn.Module, hardware: Hardware) -> None:
        self._on_cpu = hardware.device.type == "cpu"
        self.networks = [network, *([_twin(network)] if self._on_cpu else [])]
        self._stack = ExitStack()
        self._scaler = hardware.scaler()
        # It sets itself up on first use, which two threads must not do at once.
        self._scaler.scale(torch.ones((), device=hardware.device))
        self._threads = max(1, hardware.threads // len(self.networks))
        self._pool = ThreadPoolExecutor(
            min(hardware.threads, len(self.networks)),
            initializer=torch.set_num_threads,
            initargs=(self._threads,),
        )

    def __enter__(self) -> Self:
        torch.set_num_threads(self._threads)
        if self._on_cpu:
            self._stack.enter_context(quick_layers(self.networks))
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.shutdown()
        self._stack.close()

    def backward(self, work: Work, batch: Sequence[int]) -> tuple[float, float]:
        """Set the gradients of the batch's mean loss, and return that loss and the accuracy."""
        count = len(self.networks)
        weights = [each for each in self.networks[0].parameters() if each.requires_grad]

        def shard(number: int) -> tuple[float, float, Sequence[torch.Tensor]]:
            loss, accuracy = work(self.networks[number], number, batch[number::count])
            scaled = self._scaler.scale(loss / count)
            return loss.item(), accuracy, torch.autograd.grad(scaled, weights)

        losses, accuracies, gradients = zip(*self._pool.map(shard, range(count)), strict=True)
        for weight, first, *rest in zip(weights, *gradients, strict=True):
            # Fused optimisers read a gradient in its weight's memory order.
            if first.stride() != weight.stride():
                first = torch.empty_like(weight).copy_(first)
            weight.grad = first.add_(rest[0]) if rest else first
        return sum(losses) / count, sum(accuracies) / count

    def descend(self, optimiser: torch.optim.Optimizer) -> None:
        """Step along the gradients, unless float16 overflowed: the scale then falls instead."""
        sound = True
        if self._scaler.is_enabled():
            # The scaler's own step leaves skipping to a fused optimiser, which Muon only partly is.
            self._scaler.unscale_(optimiser)
            gradients = [w.grad for w in self.networks[0].parameters() if w.grad is not None]
            sound = bool(nn.utils.get_total_norm(gradients).isfinite())
            self._scaler.update()
        if sound:
            optimiser.step()
        optimiser.zero_grad()


def _twin(network: nn.Module) -> nn.Module:
    """Shares every weight and statistic, and leaves updating the statistics to the original."""
    shared = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    twin = copy.deepcopy(network, shared)
    for layer in twin.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.track_running_stats = False
    return twin
