"""Muon (Jordan et al. 2024) for convolutions. torch's own takes only matrices, in bfloat16."""

from collections.abc import Sequence
from typing import Any

import torch

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.AdamW):
    """`hidden` weights move by their orthogonalised momentum, and the `others` by AdamW."""

    def __init__(self, hidden: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> None:
        super().__init__([{"params": hidden}, {"params": others}], weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            direction = _orthogonalised(ahead.flatten(1)).view(weight.shape)
            weight.mul_(1 - 0.03 * group["lr"]).sub_(direction, alpha=group["lr"])
            weight.grad = None
        return super().step(closure)


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    first, second, third = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = first * matrix + (second * gram + third * gram @ gram) @ matrix
    return matrix
