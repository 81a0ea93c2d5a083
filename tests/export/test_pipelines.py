import numpy as np
import pytest
import torch

from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.runtime.models.network import Network
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan
from tests.toys import HOST, run_slices

diffusers = pytest.importorskip("diffusers")

pytestmark = pytest.mark.filterwarnings("ignore:.*does not denoise")


def tiny_unet(**changes):
    torch.manual_seed(0)
    config = {
        "sample_size": 8,
        "in_channels": 1,
        "out_channels": 1,
        "layers_per_block": 1,
        "block_out_channels": (8, 16),
        "norm_num_groups": 4,
        "down_block_types": ("DownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "UpBlock2D"),
    }
    return diffusers.UNet2DModel(**config | changes).eval()


def assert_matches_scheduler(model, unet, scheduler, step):
    """The clean image is the one that diffusers' own scheduler works out."""
    x = torch.randn(1, model.manifest.channels, *model.manifest.tile)
    kept = scheduler.alphas_cumprod[step]
    with torch.no_grad():
        expected = scheduler.step(unet(x, step).sample, step, x).pred_original_sample
    sigma = (1 / kept - 1).sqrt().numpy()[None]
    clean = Network(model, HOST)((x / kept.sqrt()).numpy(), sigma)
    np.testing.assert_allclose(clean, expected, atol=1e-3)


def test_a_local_pipeline_declares_everything(tmp_path):
    unet = tiny_unet()
    scheduler = diffusers.DDPMScheduler(
        200, beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", clip_sample=False
    )
    unet.save_pretrained(tmp_path / "unet")
    scheduler.save_pretrained(tmp_path / "scheduler")
    model = to_model(tmp_path, vjp=True)
    assert (model.manifest.network_range, model.manifest.tile) == ((-1, 1), (8, 8))
    assert_matches_scheduler(model, unet, scheduler, 70)
    assert str(tmp_path).encode() not in model.to_bytes()


def test_a_score_network_is_variance_exploding(tmp_path):
    unet = tiny_unet(time_embedding_type="fourier")
    unet.time_proj.weight.data /= 16
    unet.save_pretrained(tmp_path)
    with pytest.raises(ProxedgeError, match=r"no scheduler_config.*--network-range -1 1"):
        to_model(tmp_path)
    diffusers.ScoreSdeVeScheduler(sigma_max=10).save_pretrained(tmp_path)
    model, x = to_model(tmp_path), torch.rand(1, 1, 8, 8)
    assert (model.manifest.network_range, model.manifest.sigma_range) == ((0, 1), (0.01, 10))
    expected = x + 0.25 * unet(x, torch.tensor([0.5])).sample.detach()
    np.testing.assert_allclose(
        Network(model, HOST)(x.numpy(), np.float32([0.5])), expected, atol=1e-4
    )


def test_continuous_timesteps_are_those_of_diffusers_own_scheduler(tmp_path):
    unet = tiny_unet()
    scheduler = diffusers.EulerDiscreteScheduler(
        prediction_type="v_prediction", timestep_type="continuous"
    )
    unet.save_pretrained(tmp_path)
    scheduler.save_pretrained(tmp_path)
    scheduler.set_timesteps(10)
    x, time, sigma = torch.randn(1, 1, 8, 8), scheduler.timesteps[7], scheduler.sigmas[7:8]
    with torch.no_grad():
        answer = unet(scheduler.scale_model_input(x, time), time).sample
    expected = scheduler.step(answer, time, x).pred_original_sample
    clean = Network(to_model(tmp_path), HOST)(x.numpy(), sigma.numpy())
    np.testing.assert_allclose(clean, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "prediction"),
    [("EDMEulerScheduler", "epsilon"), ("EDMDPMSolverMultistepScheduler", "v_prediction")],
)
def test_an_edm_scheduler_states_its_convention(tmp_path, name, prediction):
    unet, stated = tiny_unet(), {"sigma_data": 0.7, "sigma_max": 20, "prediction_type": prediction}
    # One that replaced another scheduler keeps that one's keys.
    scheduler = getattr(diffusers, name).from_config(diffusers.DDPMScheduler().config, **stated)
    unet.save_pretrained(tmp_path / "unet")
    scheduler.save_pretrained(tmp_path / "scheduler")
    x, sigma = torch.randn(1, 1, 8, 8), torch.tensor([0.9])
    with torch.no_grad():
        answer = unet(scheduler.precondition_inputs(x, sigma), scheduler.precondition_noise(sigma))
    expected, model = scheduler.precondition_outputs(x, answer.sample, sigma), to_model(tmp_path)
    assert (model.manifest.network_range, model.manifest.sigma_range) == ((-1, 1), (0.002, 20))
    np.testing.assert_allclose(Network(model, HOST)(x.numpy(), sigma.numpy()), expected, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["FlowMatchEulerDiscreteScheduler", "CMStochasticIterativeScheduler", "SCMScheduler"]
)
def test_an_unknown_convention_is_named_and_not_guessed(tmp_path, name):
    tiny_unet().save_pretrained(tmp_path)
    getattr(diffusers, name).from_config(diffusers.DDPMScheduler().config).save_pretrained(tmp_path)
    with pytest.raises(ProxedgeError, match=f"has a {name}") as caught:
        to_model(tmp_path)
    assert "vp-linear" not in str(caught.value)


def test_another_class_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"_class_name": "UNet2DConditionModel"}')
    with pytest.raises(ProxedgeError, match="holds a UNet2DConditionModel"):
        to_model(tmp_path)


@pytest.mark.filterwarnings("ignore:The `local_dir_use_symlinks`")
def test_a_hub_name_exports_and_inpaints():
    from huggingface_hub import snapshot_download

    name = "google/ddpm-cifar10-32"
    try:
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    except Exception as error:
        pytest.skip(f"{name} cannot be had: {type(error).__name__}")
    model = to_model(name)
    assert (model.manifest.channels, model.manifest.provenance["source"]) == (3, name)
    unet = diffusers.UNet2DModel.from_pretrained(name, low_cpu_mem_usage=False)
    scheduler = diffusers.DDPMScheduler.from_pretrained(name, clip_sample=False)
    assert_matches_scheduler(model, unet, scheduler, 200)

    rows, columns = np.mgrid[:32, :32] / 32
    truth = np.stack([rows, columns, np.hypot(rows - 0.5, columns - 0.5) < 0.3], dtype=np.float32)
    tables = {
        "scanner": {"kind": "inpaint", "missing": 0.5, "noise_std": 0.01},
        "image": {"size": 32, "channels": 3},
        "method": {"name": "diffusion", "model": name, "samples": 1, "steps": 8},
    }
    protocol = Protocol.from_tables(tables)
    scan = simulate_scan(truth[None], "image", protocol)
    (estimate,) = run_slices(protocol, scan, model)
    assert np.std(estimate.image - truth) < 0.8 * np.std(estimate.direct - truth)
