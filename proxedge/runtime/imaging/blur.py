"""Deblurring."""

import hashlib
import math
from functools import partial
from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_serializer, field_validator, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.grid import MAX_SIDE, Grid
from proxedge.runtime.imaging.base import Degradation, Imaging, needed
from proxedge.runtime.imaging.operators import Blurred, with_margin
from proxedge.runtime.linear.masks import middle
from proxedge.runtime.tuning import Tuning

_TUNING = Tuning(prior_strength=0.5, tv_strength=0.25, artefacts=0.05)
_LISTED_SIDE = 255


class Blurring(Degradation):
    """Its unknowns include the margin whose light is blurred into the picture."""

    def to_image(self, unknowns: np.ndarray) -> np.ndarray:
        rows, columns = map(middle, unknowns.shape[-2:], self.grid.size)
        return unknowns[..., rows, columns]

    def to_unknowns(self, images: np.ndarray) -> np.ndarray:
        return with_margin(images, self.operator.image_shape)


class Blur(Imaging):
    kind: Literal["blur"] = "blur"
    blur_px: Annotated[float, Field(ge=0.1, le=31)] | None = None
    """The standard deviation of a Gaussian kernel."""
    kernel: tuple[tuple[float, ...], ...] | str | None = None
    """Its values, centred on index n // 2, or a file that is yet to be read."""

    @field_validator("kernel", mode="before")
    @classmethod
    def _plain(cls, kernel: Any) -> Any:
        if isinstance(kernel, PathLike):
            return fspath(kernel)
        return kernel.tolist() if isinstance(kernel, np.ndarray) else kernel

    @field_serializer("kernel", when_used="json")
    def _brief(self, kernel: Any) -> Any:
        if np.ndim(kernel) != 2 or max(shape := np.shape(kernel)) <= _LISTED_SIDE:
            return kernel
        digest = hashlib.sha256(np.array(kernel, "<f8").tobytes()).hexdigest()[:32]
        return f"{shape[0]} x {shape[1]}, {digest}"

    @model_validator(mode="after")
    def _one_usable_kernel(self) -> Self:
        if self.kernel is not None and self.blur_px is not None:
            raise ValueError("has both blur_px and kernel. Keep one.")
        if not isinstance(self.kernel, tuple):
            return self
        widths = {len(row) for row in self.kernel}
        if len(widths) != 1 or max(len(self.kernel), *widths) > MAX_SIDE + 1:
            raise ValueError(
                f"kernel must be a rectangle with sides of at most {MAX_SIDE + 1}. Give rows of "
                "one length."
            )
        if np.sum(self.kernel) <= 1e-3 * np.abs(self.kernel).sum():
            raise ValueError("kernel must have a positive sum. Give the point spread function.")
        return self

    def _on(self, grid: Grid) -> Degradation:
        if isinstance(self.kernel, str):
            raise ProxedgeError(
                f"The kernel's file {self.kernel} has not been read. Give its values, or pass the "
                "protocol to proxedge.Pipeline."
            )
        if self.blur_px is None:
            kernel = np.array(needed(self.kernel, "blur_px or kernel"))
            kernel = np.pad(kernel, [(0, 1 - side % 2) for side in kernel.shape])
        else:
            reach = math.ceil(4 * self.blur_px)
            line = np.exp(-0.5 * (np.arange(-reach, reach + 1) / self.blur_px) ** 2)
            kernel = np.outer(line, line)
        return Blurring(self, grid, _TUNING, partial(Blurred, grid.shape, kernel / kernel.sum()))
