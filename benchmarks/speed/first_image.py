"""deepinv's way from a new process to an FBP image: SINOGRAM.npy SIZE DEVICE OUT.npy."""

import sys

import numpy as np
import torch
from deepinv.physics import Tomography

if __name__ == "__main__":
    source, size, device, out = sys.argv[1:]
    y = torch.from_numpy(np.load(source)).to(device)
    options = {"normalize": False, "adjoint_via_backprop": False, "parallel_computation": False}
    physics = Tomography(y.shape[-1], int(size), device=device, **options)
    np.save(out, physics.A_dagger(y, fbp=True).cpu().numpy())
