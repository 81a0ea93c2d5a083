"""A sparse matrix as a linear map."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from proxedge.runtime.engine.arrays import concatenate
from proxedge.runtime.engine.tracing import Shape, Tensor
from proxedge.runtime.linear.primitives import Linear, Parts

if TYPE_CHECKING:
    from scipy.sparse import sparray

_TABLE_ENTRIES = 2**21
"""A gather makes a value for each entry of its table and each image, so tables are kept small."""


@dataclass(frozen=True, eq=False)
class Sparse(Linear):
    """A real sparse matrix, from trailing axes of shape `source` to ones of shape `target`.

    The traced form only gathers, in the adjoint too: ONNX Runtime's scatter loses updates when
    it has several threads, and TensorRT has none that adds.
    """

    matrix: sparray
    source: Shape
    target: Shape

    @cached_property
    def adjoint(self) -> Sparse:
        return Sparse(self.matrix.T, self.target, self.source)

    def compute(self, x: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(x.reshape(-1, math.prod(self.source)).T)
        reals = columns.view(columns.real.dtype)
        if reals.shape[1] == 2 and self.matrix.format == "csr":  # SciPy is twice as slow on both
            product = np.stack([self.matrix @ column for column in reals.T], 1).view(columns.dtype)
        else:
            product = (self.matrix @ reals).view(columns.dtype)
        return np.ascontiguousarray(product.T).reshape(*x.shape[: -len(self.source)], *self.target)

    def record(self, x: Parts) -> Parts:
        lead = x.real.shape[: -len(self.source)]
        count = math.prod(lead)
        rows = concatenate([part.reshape(count, -1) for part in x.present])
        rows = self.times_columns(rows.transpose(1, 0)).transpose(1, 0)
        parts = (rows[first : first + count] for first in range(0, rows.shape[0], count))
        return Parts(*(part.reshape(*lead, *self.target) for part in parts))

    def times_columns(self, columns: Tensor) -> Tensor:
        """The traced product with a matrix. Each index fetches a row, which is whole in memory."""
        tables, places = self._tables
        sums = [(_take(columns, index) * weight[..., None]).sum(0) for index, weight in tables]
        rows = concatenate(sums)
        return _take(rows, places) if (np.diff(places) < 0).any() else rows

    @cached_property
    def _tables(self) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """Indices and weights, `[slots, rows]`, of rows of like length; and each row's place."""
        matrix = self.matrix.tocsr()
        lengths = np.diff(matrix.indptr)
        classes = np.ceil(2 * np.log2(np.maximum(lengths, 1)))
        tables = []
        for each in np.unique(classes):
            rows = np.flatnonzero(classes == each)
            slots = np.arange(max(1, lengths[rows].max()))[:, None]
            for part in np.array_split(rows, -(-len(rows) * len(slots) // _TABLE_ENTRIES)):
                used = slots < lengths[part]
                entries = np.where(used, matrix.indptr[part] + slots, 0)
                tables.append((matrix.indices[entries], matrix.data[entries] * used))
        return tables, np.argsort(np.argsort(classes, kind="stable"))


def _take(rows: Tensor, indices: np.ndarray) -> Tensor:
    inputs = [rows, rows.graph.constant(indices, np.int32)]
    return rows.graph.node("Gather", inputs, (*indices.shape, rows.shape[1]), axis=0)
