"""Random streams that depend on the seed, the slice's own data and the sample's index alone."""

import hashlib

import numpy as np


def stream(seed: int, data: np.ndarray, index: int, purpose: str) -> np.random.Generator:
    """No two slices, samples or purposes share noise, and batching changes none of it."""
    digest = hashlib.sha256(f"{purpose} {seed} {index} ".encode())
    digest.update(np.ascontiguousarray(data + 0).data)  # adding 0 turns −0 into 0
    return np.random.default_rng(int.from_bytes(digest.digest()))


def white_noise(rng: np.random.Generator, like: np.ndarray) -> np.ndarray:
    """Unit Gaussian noise, in the real and in the imaginary part if there is one."""
    real = rng.standard_normal(like.shape, np.float32)
    if np.iscomplexobj(like):
        return real + 1j * rng.standard_normal(like.shape, np.float32)
    return real
