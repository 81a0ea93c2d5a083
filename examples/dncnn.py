"""A factory for DnCNN (Zhang et al., 2017), with the weight names of the KAIR toolbox.

    proxedge export examples/dncnn.py:dncnn --weights dncnn_25.pth --network-range 0 1 \\
        --sigma 0.098 --out dncnn_25.onnx
"""

from torch import Tensor, nn


class DnCNN(nn.Module):
    """Convolutions and ReLUs that predict the noise, with batch normalisation merged in."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before in [1] + [width] * (depth - 2):
            layers += [nn.Conv2d(before, width, 3, padding=1), nn.ReLU()]
        self.model = nn.Sequential(*layers, nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return x - self.model(x)


def dncnn() -> nn.Module:
    return DnCNN(depth=17, width=64)
