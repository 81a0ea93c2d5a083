import numpy as np

from examples.laplace import CLEAN, NOISY, TARGET, curves, trained_networks


def test_only_proximal_matching_recovers_soft_thresholding_and_its_regulariser(tmp_path):
    soft = np.sign(NOISY) * np.maximum(np.abs(NOISY) - 1, 0)
    for name, network in trained_networks().items():
        prox, regulariser = curves(network, tmp_path / "laplace.onnx")
        recovered = name == "proximal matching"
        assert (np.abs(prox - soft).mean() < TARGET) == recovered
        assert (np.abs(regulariser - np.abs(CLEAN)).mean() < 0.2) == recovered
