"""Random streams that depend on the seed, the slice's own data and the sample's index alone."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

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


def noise_fields(
    streams: Sequence[np.random.Generator], shape: Sequence[int], count: int, threads: int
) -> Iterator[np.ndarray]:
    """`count` batches of unit noise, with an image from each stream.

    With any `threads`, they draw each batch while the one before is in use.
    """
    if not threads:
        for _ in range(count):
            yield np.stack([rng.standard_normal(shape, np.float32) for rng in streams])
        return
    with ThreadPoolExecutor(threads) as pool:
        ready = None
        for _ in range(count):
            batch = np.empty((len(streams), *shape), np.float32)
            drawing = pool.map(_fill, streams, batch)
            if ready is not None:
                yield ready
            list(drawing)
            ready = batch
    yield batch


def _fill(rng: np.random.Generator, image: np.ndarray) -> None:
    rng.standard_normal(dtype=np.float32, out=image)
