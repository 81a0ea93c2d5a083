"""Building graphs with TensorRT-RTX, a sibling of the provider's TensorRT that needs no GPU.

`python tests/tensorrt.py MODEL...` prints its objections. It runs apart, since a build can hang.
"""

import subprocess
import sys
import tempfile
from pathlib import Path


def objections(protos, seconds=120):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.onnx") for index in range(len(protos))]
        for file, proto in zip(files, protos, strict=True):
            file.write_bytes(proto.SerializeToString())
        command = [sys.executable, "-P", __file__, *files]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return f"The build had not ended after {seconds} s."
    return done.stdout + done.stderr if done.returncode else ""


def build(file):
    import tensorrt_rtx_libs  # noqa: F401, I001 - it loads what the bindings need
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(Path(file).read_bytes()):
        sys.exit(str(parser.get_error(0)))
    if builder.build_serialized_network(network, builder.create_builder_config()) is None:
        sys.exit("The builder made no engine.")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        build(name)
