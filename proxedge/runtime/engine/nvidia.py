"""What NVIDIA's driver says about this machine."""

import ctypes
import functools
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, int] | None = None
    """The newest CUDA that it runs, or None without a driver."""
    gpu: str | None = None
    """The model of the first visible GPU, which is the one that is used."""
    capability: tuple[int, int] | None = None


@functools.cache
def driver() -> Driver:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Driver()
    version, device, major, minor = (ctypes.c_int() for _ in range(4))
    library.cuDriverGetVersion(ctypes.byref(version))
    cuda = divmod(version.value // 10, 100)
    if library.cuInit(0) or library.cuDeviceGet(ctypes.byref(device), 0):
        return Driver(cuda)
    name = ctypes.create_string_buffer(256)
    library.cuDeviceGetName(name, len(name), device)
    for value, attribute in ((major, 75), (minor, 76)):  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
        library.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return Driver(cuda, name.value.decode(errors="replace"), (major.value, minor.value))
