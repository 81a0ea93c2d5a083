"""A model: one ONNX graph and its manifest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import ValidationError

from proxedge.errors import ProxedgeError
from proxedge.runtime.models.manifest import FORMAT, METADATA_KEY, Manifest

if TYPE_CHECKING:
    import onnx
    from onnx import ModelProto
else:
    ModelProto = object  # pydantic reads a field's annotation, and onnx is slow to import


@dataclass(frozen=True, eq=False)
class Model:
    """The graph takes `[batch, channels, rows, columns]`, and `sigma[batch]` if it has a range.

    Its first output is the clean image. An LPN's second output is ψ`[batch]`. With `vjp`, a
    diffusion model has a third input, the cotangent, which only its second output needs. A refiner
    takes and gives the channels that `refining.py` or `rounds.py` describes.
    """

    proto: ModelProto
    manifest: Manifest

    @classmethod
    def from_bytes(cls, content: bytes, label: str = "The model") -> Model:
        """Parse the content of a file that `proxedge export` wrote."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            proto = onnx.load_model_from_string(content)
            text = {entry.key: entry.value for entry in proto.metadata_props}[METADATA_KEY]
            if json.loads(text)["format"] > FORMAT:
                raise ProxedgeError(f"{label} is from a later release. Upgrade proxedge.")
            model = cls(proto, Manifest.model_validate_json(text))
            if not any(weight.external_data for weight in proto.graph.initializer):
                return model
            cause = "keeps its weights in other files"
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"has a bad manifest ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        except DecodeError:
            cause = "is not an ONNX file, or is cut short"
        except (KeyError, TypeError, json.JSONDecodeError):
            cause = "has no manifest, so its kind and value range are unknown"
        raise ProxedgeError(f"{label} {cause}. Make it with `proxedge export`.")

    def to_bytes(self) -> bytes:
        import onnx

        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        onnx.helper.set_model_props(proto, {METADATA_KEY: self.manifest.model_dump_json()})
        return proto.SerializeToString()

    def digest(self) -> str:
        """A hash of all that decides the model's answers, and of no name or provenance."""
        described = {"kind", "units", "value_range", "network_range", "sigma", "sigma_range"}
        fields = self.manifest.model_dump(include=described | {"tile", "multiple"})
        fields |= {"rounds": self.manifest.rounds} if self.manifest.rounds else {}
        digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
        for part in (*self.proto.graph.node, *self.proto.graph.initializer):
            digest.update(part.SerializeToString(deterministic=True))
        return digest.hexdigest()

    def graph_for(self, outputs: Sequence[int]) -> onnx.GraphProto:
        """The part of the graph that these outputs need."""
        import onnx

        graph = self.proto.graph
        wanted = [graph.output[index] for index in outputs]
        needed, nodes = {output.name for output in wanted}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        weights = [weight for weight in graph.initializer if weight.name in needed]
        return onnx.helper.make_graph(nodes[::-1], graph.name, graph.input, wanted, weights)
