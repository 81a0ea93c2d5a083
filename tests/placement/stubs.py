"""Do-nothing NVIDIA libraries, against which the real CUDA provider loads and places a graph.

`python -m tests.placement.stubs FOLDER` builds them. They compute nothing: never ship them.
"""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

BEHAVIOUR = Path(__file__).with_name("stubs.c")
EMPTY_FUNCTION = "__attribute__((weak)) long %s() { return 0; }\n"
UNTAGGED = [("cu[A-Z]", "libcuda.so.1"), ("create(Infer|Nv)|get(Infer|Plugin)", "libnvinfer.so.10")]


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def imports_of(provider):
    """The functions that a provider takes from each of NVIDIA's libraries."""
    needed = re.findall(r"NEEDED.*\[(lib(?:cu|nv)\S+)\]", output_of("readelf", "-d", provider))
    imports = {library: set() for library in needed}
    for line in output_of("nm", "-D", "-u", provider).splitlines():
        name, _, library = line.split()[-1].partition("@")
        library = library or next((to for rule, to in UNTAGGED if re.match(rule, name)), None)
        if library in imports:
            imports[library].add(name)
    return imports


def build(imports, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for library, names in imports.items():
        source, versions = folder / f"{library}.c", folder / f"{library}.map"
        source.write_text("".join(EMPTY_FUNCTION % name for name in names))
        versions.write_text(f"{library} {{ global: *; }};")
        sources = [source, BEHAVIOUR] if re.match(r"libcuda(rt)?\.", library) else [source]
        linking = f"-Wl,-soname,{library},--version-script,{versions}"
        output_of("gcc", "-shared", "-fPIC", linking, "-o", folder / library, *sources)


def main(folder):
    """CUDA's libraries go in `folder`, and what TensorRT needs besides in `folder/tensorrt`."""
    capi = Path(find_spec("onnxruntime").origin).parent / "capi"
    cuda, tensorrt = (
        imports_of(capi / f"libonnxruntime_providers_{name}.so") for name in ("cuda", "tensorrt")
    )
    build(
        {library: names | tensorrt.pop(library, set()) for library, names in cuda.items()}, folder
    )
    build(tensorrt, folder / "tensorrt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
