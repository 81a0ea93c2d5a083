"""A 3×3 convolution with half the multiplications: Winograd's F(4, 3), down the rows alone.

Four rows of output need six of input. Those, and the filter's three rows, are taken as polynomials
and multiplied at six points, each product being a 1×3 convolution. Doing the same along the
columns would save more multiplications, at the price of slow transposes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity; these keep rounding errors small


def _evaluation(terms: int) -> np.ndarray:
    """The matrix from a polynomial's coefficients to its values at the points.

    Each row is scaled by its largest power, so products of such values are scaled alike.
    """
    matrix = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return matrix / np.abs(matrix).max(1, keepdims=True)


class Winograd(nn.Module):
    """`layer`, which has stride 1, padding 1 and no bias, on images of `rows`, a multiple of 4."""

    def __init__(self, layer: nn.Conv2d, rows: int) -> None:
        super().__init__()
        blocks = np.arange(rows // 4)
        spread, gather = np.zeros((6, len(blocks), rows + 2)), np.zeros((rows, 6, len(blocks)))
        for block in blocks:
            spread[:, block, 4 * block : 4 * block + 6] = np.linalg.inv(_evaluation(6)).T
            gather[4 * block : 4 * block + 4, :, block] = _evaluation(4).T
        taps = torch.einsum("pr,oirc->poic", torch.tensor(_evaluation(3)), layer.weight.double())
        self.filters = nn.ParameterList([each[:, :, None].float().contiguous() for each in taps])
        self.spread = nn.Buffer(torch.tensor(spread[..., 1:-1].reshape(-1, rows)).float())
        self.gather = nn.Buffer(torch.tensor(gather.reshape(rows, -1)).float())
        self.blocks = len(blocks)

    def forward(self, x: Tensor) -> Tensor:
        values = (self.spread @ x).split(self.blocks, 2)
        pairs = zip(values, self.filters, strict=True)
        products = [functional.conv2d(value, taps, padding=(0, 1)) for value, taps in pairs]
        return self.gather @ torch.cat(products, 2)
