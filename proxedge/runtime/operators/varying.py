"""Operators that differ from slice to slice, such as MRI's, under one graph for all slices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import Loop, Step
from proxedge.runtime.operators.base import Operator


def joined(shared: Operator, operators: Sequence[Operator]) -> Operator:
    """The operator of a batch, from those that `shared.for_slice` gave for its slices."""
    inputs = [operator.inputs for operator in operators]
    return shared.fed(**{name: np.stack([each[name] for each in inputs]) for name in inputs[0]})


def _fed_step(step: Step, shared: Operator, *fixed: Any, **values: Array) -> Mapping[str, Array]:
    operator = shared.fed(**{name: values.pop(name) for name in shared.inputs})
    return step(operator, *fixed, **values)


@dataclass(frozen=True)
class _Feeding:
    engine: Engine
    shared: Operator

    def loop(self, step: Step, operator: Operator, *fixed: Any, **values: np.ndarray) -> Loop:
        return self.engine.loop(_fed_step, step, self.shared, *fixed, **operator.inputs, **values)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)


def feeding(engine: Engine, shared: Operator) -> Engine:
    """`engine`, but a step's operator enters its graph as `shared` and that operator's inputs."""
    return cast(Engine, _Feeding(engine, shared)) if engine.traced and shared.inputs else engine
