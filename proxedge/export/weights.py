"""Finding a network's weights in a file, as people save them."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from proxedge.errors import ProxedgeError
from proxedge.export.training.checkpoints import load_tensors

_WRAPPERS = {"module", "_orig_mod"}  # of DataParallel, AveragedModel and torch.compile
_AVERAGE = re.compile(r"((?<![A-Za-z])ema|Ema|(?<![A-Z])EMA)(?![a-z])|shadow_params")

Weights = dict[str, Tensor]


def read_weights(path: Path) -> Any:
    """The content of a `.safetensors`, `.npz` or `torch.save` file."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if not path.is_file():
        raise ProxedgeError(f"{path} is not a file. Check the path of the weights.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                numeric = ((n, x) for n, x in arrays.items() if np.asarray(x).dtype.kind in "biuf")
                return {name: torch.from_numpy(array) for name, array in numeric}
    except (SafetensorError, zipfile.BadZipFile, ValueError, TypeError, OSError, EOFError) as error:
        raise ProxedgeError(
            f"{path} is damaged, or is not a {path.suffix} file of plain arrays. Save it again."
        ) from error
    return load_tensors(path)


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _flattened(content: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield _unwrapped(path[:-1]), content
    elif isinstance(content, Mapping | list | tuple):
        for key, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _flattened(item, f"{path}{key}.")


def _copies(stored: Weights, parameters: list[str], trained: list[str]) -> dict[str, Weights]:
    """Each copy of the network in the file, under the prefix of its names."""
    copies = {}
    for name in stored:
        if f".{name}".endswith(f".{parameters[0]}"):
            prefix = name.removesuffix(parameters[0])
            if all(prefix + parameter in stored for parameter in parameters):
                inside = (name for name in stored if name.startswith(prefix))
                copies[prefix] = {name.removeprefix(prefix): stored[name] for name in inside}
    # Averages are also kept as lists in the parameters' order, or under names with no dots.
    for prefix in filter(_AVERAGE.search, dict.fromkeys(n[: n.rfind(".") + 1] for n in stored)):
        held = {n.removeprefix(prefix): x for n, x in stored.items() if n.startswith(prefix)}
        for names in (parameters, trained):
            places = [str(index) for index in range(len(names))]
            keys = places if list(held) == places else [n.replace(".", "") for n in names]
            if names and held.keys() >= set(keys):
                copies.setdefault(prefix, {n: held[k] for n, k in zip(names, keys, strict=True)})
    return copies


def _label(prefix: str) -> str:
    return prefix.removesuffix(".") or "."


def _chosen(copies: dict[str, Weights], parameters: list[str], key: str | None, path: Path) -> str:
    """The copy that `key` names, or else the running average, or else the only one."""
    if key is None:
        # By count, since ema.ema_model is kept beside ema.online_model.
        marks = {prefix: len(_AVERAGE.findall(prefix)) for prefix in copies}
        prefixes = [prefix for prefix in copies if marks[prefix] == max(marks.values())]
    else:
        start = "" if key == "." else _unwrapped(key) + "."
        prefixes = [start] if start in copies else [p for p in copies if p.startswith(start)]
    differ = (
        not torch.equal(copies[prefixes[0]][name], copies[other][name])
        for other in prefixes[1:]
        for name in parameters
        if name in copies[prefixes[0]] and name in copies[other]
    )
    if not prefixes or any(differ):
        raise ProxedgeError(
            f"{path} holds weights for this network under {', '.join(map(_label, copies))}. "
            "Choose one of those with --weights-key."
        )
    return prefixes[0]


def load_weights(module: nn.Module, content: Any, key: str | None, path: Path) -> str:
    """Fill `module` from the `content` of `path`. Returns the key of the weights that were used."""
    state = module.state_dict(keep_vars=True)
    own = {_unwrapped(name): name for name in state}
    parameters = [n for n in own if isinstance(state[own[n]], nn.Parameter)] or list(own)
    if not parameters:
        raise ProxedgeError("The network has no weights. Leave out --weights.")
    stored = dict(_flattened(content))
    copies = _copies(stored, parameters, [n for n in parameters if state[own[n]].requires_grad])
    misfit = f"The weights in {path} do not fit the network:"
    remedy = "Build the network as it was trained."
    if not copies:
        absent = (n for n in parameters if not any(f".{s}".endswith(f".{n}") for s in stored))
        held = f"its names start with {', '.join(list(stored)[:3])}" if stored else "it is empty"
        raise ProxedgeError(f"{misfit} it lacks {next(absent, parameters[-1])}; {held}. {remedy}")
    prefix = _chosen(copies, parameters, key, path)
    if key is None and not _AVERAGE.search(prefix):
        sizes = {state[own[name]].shape for name in parameters if state[own[name]].numel() > 1}
        for name, x in stored.items():
            if _AVERAGE.search(name) and x.shape in sizes and name.removeprefix(prefix) not in own:
                raise ProxedgeError(
                    f"{path} seems to hold a running average ({name}) that does not fit the "
                    "network. Save it as a state dict, or take the plain weights with "
                    f"--weights-key {_label(prefix)}"
                )
    # An average often leaves out the buffers, which then come from the network beside it.
    weights = {name: x for copy in (*copies.values(), copies[prefix]) for name, x in copy.items()}
    endings = {name.rpartition(".")[2] for name in parameters} | {"weight", "bias"}
    others = tuple(other for other in copies if len(other) > len(prefix))
    for name in copies[prefix].keys() - own.keys():
        if name.rpartition(".")[2] in endings and not (prefix + name).startswith(others):
            raise ProxedgeError(f"{misfit} the network has no place for {name}. {remedy}")
    for name, full_name in own.items():
        if name.endswith("num_batches_tracked"):
            weights[name] = state[full_name]
        elif name not in weights:
            raise ProxedgeError(f"{misfit} it lacks {name}. {remedy}")
        elif weights[name].shape != state[full_name].shape:
            shapes = f"{list(weights[name].shape)}, not {list(state[full_name].shape)}"
            raise ProxedgeError(f"{misfit} its {name} has shape {shapes}. {remedy}")
        elif name in parameters and not weights[name].isfinite().all():
            raise ProxedgeError(f"{name} in {path} is not finite. Use an earlier checkpoint.")
    module.load_state_dict({full_name: weights[name] for name, full_name in own.items()})
    return _label(prefix)
