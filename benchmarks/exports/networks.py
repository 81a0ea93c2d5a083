"""Factories of the field's networks at small widths, as their libraries build them."""

from deepinv import models
from monai.networks import nets

GREY = {"in_channels": 1, "out_channels": 1, "pretrained": None}
EDM = {"img_resolution": 32, "model_channels": 32, "channel_mult": (1, 2), "num_blocks": 1}


def drunet():
    return models.DRUNet(nc=(16, 32, 64, 128), nb=2, **GREY)


def gsdrunet():
    return models.GSDRUNet(nc=(8, 16, 32, 64), nb=1, **GREY)


def restormer():
    return models.Restormer(dim=8, num_blocks=(1, 1, 1, 1), num_refinement_blocks=1, **GREY)


def scunet():
    return models.SCUNet(in_nc=1, config=(2, 1, 1, 1, 1, 1, 2), dim=64, pretrained=None)


def swinir():
    sizes = {"embed_dim": 24, "depths": (2, 2), "num_heads": (2, 2)}
    return models.SwinIR(img_size=64, in_chans=1, pretrained=None, **sizes)


def adm():
    return models.ADMUNet(**EDM | {"model_channels": 64}, attn_resolutions=(16,), **GREY)


def ncsnpp():
    return models.NCSNpp(**EDM, attn_resolutions=(16,), **GREY)


def monai_unet():
    return nets.UNet(2, 1, 1, channels=(8, 16, 32), strides=(2, 2), num_res_units=1)


def monai_diffusion():
    levels = {"channels": (32, 32), "attention_levels": (False, True), "num_res_blocks": 1}
    return nets.DiffusionModelUNet(2, 1, 1, num_head_channels=32, **levels)
