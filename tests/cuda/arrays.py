"""A strided array on a device, through the Python package. It needs only the driver and NumPy."""

import ctypes
from typing import Any

import numpy
import raben

cuda, context, address = ctypes.CDLL("libcuda.so"), ctypes.c_void_p(), ctypes.c_void_p()
pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
pointer_of.argtypes, pointer_of.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p


class Columns:
    """The first two columns of the matrix at `address`."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int) -> Any:
        capsule = matrix[:, :2].__dlpack__()
        # A tensor starts with its address, and then its kind of device.
        tensor = (ctypes.c_uint64 * 2).from_address(pointer_of(capsule, b"dltensor"))
        tensor[0], tensor[1] = address.value, 2
        return capsule


world = raben.Communicator.from_env()
matrix = numpy.arange(500_000, dtype="i4").reshape(-1, 5)
on_host, size = ctypes.c_void_p(matrix.ctypes.data), ctypes.c_size_t(matrix.nbytes)
expected = matrix * [world.size, world.size, 1, 1, 1]
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
assert not (cuda.cuCtxPushCurrent_v2(context) or cuda.cuMemAlloc_v2(ctypes.byref(address), size))
assert not cuda.cuMemcpy(address, on_host, size)
world.start.allreduce(Columns()).wait()
assert not cuda.cuMemcpy(on_host, address, size)
assert (matrix == expected).all()
world.close()
