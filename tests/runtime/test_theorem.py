from types import SimpleNamespace

import numpy as np

from proxedge.files.native.models import model_path, read_model
from proxedge.runtime.methods.admm import Admm
from proxedge.runtime.methods.data_term import conjugate_gradients


def test_admm_says_how_inexact_its_data_step_is():
    method = Admm(model=read_model(model_path("ct-lpn")))
    assert "about 1%" in method.theorem()["reason"]
    spectrum = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
    operator = SimpleNamespace(gram=lambda x: spectrum * x, norm=1.0)
    exact = np.random.default_rng(0).standard_normal((50, 8, 8), np.float32)
    curvature = spectrum + method.rho
    error = conjugate_gradients(operator, method.rho, curvature * exact, method.cg_steps) - exact
    left = np.sqrt((curvature * error**2).sum((1, 2)) / (curvature * exact**2).sum((1, 2)))
    assert 0.001 < left.max() < 0.0102
