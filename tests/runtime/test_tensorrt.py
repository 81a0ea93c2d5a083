"""Graphs go through a real parser and builder. No engine is run."""

from importlib.util import find_spec

import numpy as np
import pytest

from proxedge.files.native.models import bundled_names
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.linear.fourier import convolution
from proxedge.runtime.models.network import Network
from proxedge.runtime.models.prior import Prior
from tests.graphs import SLOW_CHECKS, graphs_of, model_named
from tests.tensorrt import objections
from tests.toys import TRACED

if find_spec("tensorrt_rtx_bindings") is None:
    pytest.skip("TensorRT-RTX is installed on Linux x86-64 alone", allow_module_level=True)


@pytest.mark.parametrize("case", SLOW_CHECKS)
def test_a_reconstruction_builds(case):
    assert not objections(graphs_of(case))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_bundled_models_build(precision):
    graphs = []
    for model in map(model_named, bundled_names()):
        image = (2, model.manifest.network_channels[0], 64, 48)
        shapes = [image, (2,), image][: len(model.proto.graph.input)]
        graphs.append(Network(model, Engine("tensorrt", precision)).traced(shapes, 0))
    assert not objections(graphs)


def test_a_tiled_denoiser_builds_for_a_whole_slice():
    prior, shapes = Prior(model_named("tiled"), (512, 512), TRACED), [(1, 512, 512), (1, 1, 1)]
    proto = trace(lambda x, s: {"x": prior(x, s)}, dict(zip("xs", shapes, strict=True)))
    assert not objections([proto])


def test_transforms_in_two_stages_build_for_a_whole_slice():
    blur = convolution((512, 512), (1024, 1080), np.ones((1024, 541)))
    assert not objections([trace(lambda x: {"x": blur(x)}, {"x": (2, 512, 512)})])


@pytest.mark.parametrize("op", ["Det", "DFT"])
def test_the_controls_are_refused(op):
    assert op in objections([trace(lambda x: {"x": x.apply(op, x.shape)}, {"x": (1, 2, 2)})])


def test_a_build_that_takes_too_long_is_refused():
    assert "had not ended" in objections([trace(lambda x: {"x": x + 1}, {"x": (1,)})], 0.001)
