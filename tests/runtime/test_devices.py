"""Nothing changes silently: not the device, the precision, the engine or the threads."""

import os
import re
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from proxedge.errors import DeviceError, DivergenceError, ProxedgeError, WriteError
from proxedge.runtime.engine import choosing, engine_cache, providers
from proxedge.runtime.engine import devices as engines
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.engine.devices import Engine, check_against_cpu, usable_cpus
from proxedge.runtime.engine.loops import DeviceLoop
from proxedge.runtime.engine.nvidia import Driver
from proxedge.runtime.engine.providers import (
    device_variables,
    open_session,
    provider_errors,
    provider_options,
)
from proxedge.runtime.engine.scheduling import overlapped
from proxedge.runtime.engine.tracing import Tensor, trace
from proxedge.runtime.methods.data_term import refuse_divergence
from proxedge.runtime.models.network import Network
from proxedge.runtime.streams import noise_fields
from tests.graphs import assert_same_results, model_named, reconstructed, recorder
from tests.toys import HOST, TRACED, model_of

HALF = Engine("cpu", "float16", threads=1, traced=True)
without_gpu_build = pytest.mark.skipif(
    bool(providers.installed("onnxruntime-gpu")), reason="the GPU build is installed"
)


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "NVIDIA_TF32_OVERRIDE"}
    monkeypatch.setattr(os, "environ", environment | {"PROXEDGE_CACHE": str(tmp_path)})


def scaling(weight=2.0, shape=(1, 4)):
    return trace(lambda x: {"x": x * weight}, {"x": shape})


@without_gpu_build
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_gpu_request_is_never_served_by_the_cpu(device):
    with pytest.raises(DeviceError, match=f"no {device} provider.*proxedge doctor"):
        choose_engine(device)
    assert choose_engine("auto").provider == "CPUExecutionProvider"


def test_both_builds_at_once_are_refused_and_auto_says_that_it_falls_back(monkeypatch):
    monkeypatch.setattr(choosing, "installed", lambda *names: dict.fromkeys(names, "1.32.0"))
    with pytest.raises(DeviceError, match="pip uninstall -y onnxruntime onnxruntime-gpu"):
        choose_engine("cuda")
    with pytest.warns(UserWarning, match="cuda provider does not work"):
        assert choose_engine("auto").device == "cpu"


def test_each_extra_holds_one_build_of_onnx_runtime(pytestconfig):
    import tomllib

    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    for name, needs in {"": project["dependencies"], **project["optional-dependencies"]}.items():
        builds = [x.group() for need in needs if (x := re.match(r"onnxruntime(-gpu)?(?!-)", need))]
        extras = {"cpu": "", "webgpu": "", "gpu": "-gpu", "tensorrt": "-gpu"}
        assert builds == ([f"onnxruntime{extras[name]}"] if name in extras else [])


def test_unknown_devices_and_low_precision_on_the_cpu_are_refused():
    with pytest.raises(ProxedgeError, match="no device 'gpu'"):
        choose_engine("gpu")
    with pytest.raises(DeviceError, match="needs a GPU"):
        choose_engine("cpu", "float16")


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
def test_precision_is_lowered_only_on_request(precision):
    ((_, cuda),) = provider_options(scaling(), "cuda", precision, False)
    assert cuda["use_tf32"] == ("0" if precision == "float32" else "1")
    (_, tensorrt), (_, beside) = provider_options(scaling(), "tensorrt", precision, False)
    assert beside["use_tf32"] == cuda["use_tf32"]
    assert "trt_fp16_enable" not in tensorrt  # it would reach the operator and the norms too
    with device_variables("tensorrt", precision):
        assert os.environ.get("NVIDIA_TF32_OVERRIDE") == (None if precision == "tf32" else "0")
    assert "NVIDIA_TF32_OVERRIDE" not in os.environ


def test_a_device_that_rounds_to_tf32_unasked_is_refused(monkeypatch):
    choosing.try_device("cpu")
    load = DeviceLoop.load

    def rounded(loop, values):  # float16 has TF32's ten bits of mantissa
        load(loop, {name: x.astype(np.float16) for name, x in values.items()})

    monkeypatch.setattr(DeviceLoop, "load", rounded)
    choosing.try_device("cpu", "tf32")
    with pytest.raises(DeviceError, match="misses a known answer by 4"):
        choosing.try_device("cpu")


def denoiser(function):
    return model_of(function, kind="denoiser", sigma=0.1)


def test_float16_is_accepted_only_if_the_probe_passes_in_it():
    assert 1e-5 < Network(denoiser(lambda x: 0.9 * x + 0.01), HALF).check_probe() < 2e-3
    fragile = denoiser(lambda x: x * 0.3 + 100.01 - 100)
    assert Network(fragile, HOST).check_probe() < 1e-4
    with pytest.raises(DeviceError, match=r"known answer.*float16.*Remove `precision`"):
        Network(fragile, HALF).check_probe()


def test_other_weights_fail_the_probe():
    swapped = replace(denoiser(lambda x: 0.9 * x), proto=denoiser(lambda x: 0.901 * x).proto)
    with pytest.raises(DeviceError, match="misses its known answer"):
        Network(swapped, HOST).check_probe()


def test_float16_never_turns_70000_into_pixels():
    # This network would hide its input's infinity behind a finite answer.
    saturating = denoiser(lambda x: x.apply("Tanh", x.shape) if isinstance(x, Tensor) else x)
    network, image = Network(saturating, HALF), np.full((1, 1, 4, 4), 60_000, np.float32)
    assert network(image).max() == 1
    image[0, 0, 1, 1] = 70_000
    with pytest.raises(DeviceError, match="overflows in float16"):
        network(image)
    loop = HALF.loop(lambda x: {"size": network(x).sum((1, 2, 3))}, x=image)
    loop.advance()
    with pytest.raises(DivergenceError, match="float32"):
        refuse_divergence(loop["size"], np.ones(1), 0)


def test_an_engine_s_folder_changes_with_all_that_it_depends_on(monkeypatch, tmp_path):
    def folder(proto, precision="float32"):
        return provider_options(proto, "tensorrt", precision, True)[0][1]["trt_engine_cache_path"]

    folders = [folder(scaling(), "tf32"), folder(scaling())]
    assert folder(scaling()) == folders[1]
    folders += [folder(scaling(weight=2.000001)), folder(scaling(shape=(2, 4)))]
    monkeypatch.setattr(providers, "driver", lambda: Driver((13, 0), "Another GPU", (9, 0)))
    folders.append(folder(scaling()))
    monkeypatch.setattr(providers, "installed", lambda *_: {"tensorrt-cu13": "10.99"})
    folders.append(folder(scaling()))
    assert len(set(folders)) == len(list((tmp_path / "tensorrt").iterdir())) == 6


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "tensorrt").touch()
    with pytest.raises(WriteError, match="PROXEDGE_CACHE"):
        provider_options(scaling(), "tensorrt", "float32", True)


def test_a_stale_engine_is_refused():
    loop, batches = DeviceLoop(open_session(scaling(shape=(9, 4)), "cpu"), "cpu"), []
    example = {"x": np.arange(36).reshape(9, 4)}
    check_against_cpu(loop, lambda x: batches.append(x.shape[0]) or {"x": 2 * x}, example, 1e-4)
    assert batches == [1]
    with pytest.raises(DeviceError, match="differs from the CPU's answer"):
        check_against_cpu(loop, lambda x: {"x": 2.01 * x}, example, 1e-4)


def test_the_engines_that_were_used_longest_ago_make_room(monkeypatch, tmp_path):
    monkeypatch.setattr(engine_cache, "MOST_BYTES", 250)
    for age, name in enumerate("abcad"):
        (engine_cache.engine_folder(name) / "engine").write_bytes(bytes(100))
        os.utime(tmp_path / "tensorrt" / name, (age, age))
    assert sorted(folder.name for folder in (tmp_path / "tensorrt").iterdir()) == ["a", "c", "d"]


def test_a_replay_that_differs_from_an_ordinary_run_is_not_used(monkeypatch):
    loop, example = DeviceLoop(open_session(scaling(), "cpu"), "cpu"), {"x": np.ones((1, 4))}
    assert engines.captured(loop, example)["x"].tolist() == [[2] * 4]
    runs = iter([loop.run, loop.run, lambda _: None])  # the capture has missed a kernel
    monkeypatch.setattr(loop, "run", lambda options: next(runs)(options))
    with pytest.raises(DeviceError, match="replay differs"):
        engines.captured(loop, example)


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    program = """
import os, sys
seen = []
sys.addaudithook(
    lambda event, arguments: event == "import" and arguments[0] == "onnxruntime"
    and seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
)
from proxedge.runtime.engine.choosing import try_device
import proxedge.workflows.commands.reconstruct
try_device("cpu")
assert seen == ["1"], seen
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        ({}, "", 6),
        ({"cpu.max": "max 100000\n"}, "0", 6),
        ({"cpu.max": "250000 100000\n"}, "", 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "64", 6),
        ({}, "4", 4),
    ],
)
def test_threads_follow_the_cpus_that_may_be_used(monkeypatch, tmp_path, files, variable, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    os.environ["OMP_NUM_THREADS"] = variable
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == expected


@pytest.mark.parametrize(("count", "each"), [(1, 4), (2, 2), (3, 1), (9, 1)])
def test_workers_share_the_threads_and_never_exceed_them(count, each):
    def work(engine, indices):
        return [engine.session(scaling()).get_session_options().intra_op_num_threads]

    assert Batches(Engine(threads=4), 1).map(work, count) == [each] * count


@pytest.mark.parametrize(
    "message",
    [
        "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 9",
        "CUDA failure 2: out of memory ; GPU=0",
        "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "std::bad_alloc",
        "TensorRT EP failed to create engine from network for fused node: TRTKernel_graph_step",
        "TensorRT EP could not build execution context for fused node: TRTKernel_graph_step",
    ],
)
def test_each_library_s_words_for_no_memory_are_known(message):
    with pytest.raises(MemoryError), provider_errors("cuda"):
        raise RuntimeError(message)


def test_a_batch_that_runs_out_of_memory_is_halved_with_the_same_result(monkeypatch):
    expected, advance, tried = reconstructed("ct-diffusion-diffpir", TRACED), DeviceLoop.advance, []

    def cramped(loop, **inputs):
        tried.append(loop.batch)
        with provider_errors("cuda"):
            if loop.batch > 2:
                raise RuntimeError("CUDA failure 2: out of memory")
        advance(loop, **inputs)

    monkeypatch.setattr(DeviceLoop, "advance", cramped)
    assert_same_results(reconstructed("ct-diffusion-diffpir", recorder()), expected, 1e-5)
    assert tried[:3] == [6, 3, 1]


@pytest.mark.parametrize("engine", [TRACED, Engine(threads=4)], ids=["device", "host"])
def test_an_image_that_never_fits_is_an_error(engine):
    def work(engine, indices):
        raise MemoryError

    with pytest.raises(DeviceError, match="One image does not fit"):
        Batches(engine, 1).map(work, 5)


def test_batches_keep_within_the_budget():
    batches = Batches(Engine(traced=True, memory=1000), bytes_each=300)
    assert batches.map(lambda _, indices: [list(indices)], 7) == [[0, 1, 2], [3, 4], [5, 6]]


def fanning_out(x):
    return {"x": (x * np.ones((1000, 1), np.float32)).sum(1, keepdims=True)}


def test_a_graph_s_own_tensors_set_the_batch_and_older_graphs_make_room():
    def work(engine, indices):
        engine.loop(fanning_out, x=np.ones((len(indices), 1, 250)))
        return [len(indices)]

    engine = Engine(traced=True, memory=10**7)  # an image's product takes 10⁶ bytes
    engine.loop(fanning_out, x=np.ones((1, 1, 500)))
    assert Batches(engine, bytes_each=1).map(work, 12) == [3] * 4
    assert len(engine._loops) == 1


def test_the_next_group_is_prepared_and_the_last_finished_while_one_is_solved():
    prepared, finished = ([threading.Event() for _ in range(4)] for _ in range(2))
    read = []

    def groups():
        for index in range(4):
            read.append(index)
            yield [index]

    def solve(tasks):
        (index,) = tasks
        assert read[-1] == min(index + 1, 3)
        assert all(x.wait(30) for x in [*prepared[: index + 2], *finished[:index]])
        return [threading.current_thread()]

    def finish(task, thread):
        finished[task].set()
        return task, thread

    results = overlapped(groups(), lambda n: prepared[n].set() or [n], solve, finish, 1)
    assert list(results) == [(n, threading.current_thread()) for n in range(4)]


def test_noise_that_is_drawn_ahead_is_the_same_noise():
    def drawn(threads):
        return list(noise_fields([*map(np.random.default_rng, range(3))], (4, 5), 6, threads))

    np.testing.assert_array_equal(drawn(2), drawn(0), strict=True)


def test_the_estimate_of_activations_counts_strides():
    # The LPN's largest tensor has 64 channels at a quarter of the pixels.
    assert Network(model_named("ct-lpn"), HOST).bytes_per_pixel == pytest.approx(256, rel=0.1)
