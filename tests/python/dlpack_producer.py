"""A DLPack producer and consumer written from the specification, which share no code with the package."""

import ctypes as c

import numpy as np

CPU, CUDA = 1, 2
FLOAT32, BFLOAT16 = (2, 32, 1), (4, 16, 1)
READ_ONLY = 1

Deleter = c.CFUNCTYPE(None, c.c_void_p)
Integers = c.POINTER(c.c_int64)


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", Integers),
        ("strides", Integers),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))

# A consumer may call a deleter after the test has dropped its producer.
every_producer = []


class Producer:
    """`memory` is a NumPy array or an address. With no `version`, it is a producer from before DLPack 1.0."""

    def __init__(
        self,
        memory,
        shape,
        strides=None,
        *,
        offset=0,
        dtype=FLOAT32,
        device=(CPU, 0),
        version=(1, 0),
        flags=0,
    ):
        self.memory, self.device, self.version = memory, device, version
        self.exports, self.deletions, self.streams = 0, 0, []
        address = memory.ctypes.data if isinstance(memory, np.ndarray) else memory
        sizes, steps = (
            None if values is None else (c.c_int64 * len(values))(*values) for values in (shape, strides)
        )
        tensor = Tensor(address, *device, len(shape), *dtype, sizes, steps, offset)
        deleter = Deleter(self._delete)
        self.managed = (
            Versioned(*version, None, deleter, flags, tensor) if version else Legacy(tensor, None, deleter)
        )
        every_producer.append(self)

    def _delete(self, _managed):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, **newer_arguments):
        if newer_arguments and not self.version:
            raise TypeError("unexpected keyword")
        self.exports += 1
        self.streams.append(stream)
        return new_capsule(
            c.addressof(self.managed), b"dltensor_versioned" if self.version else b"dltensor", None
        )


def inside(capsule, kind=Versioned):
    """What a capsule holds, valid while the capsule lives."""
    return kind.from_address(
        capsule_pointer(capsule, b"dltensor_versioned" if kind is Versioned else b"dltensor")
    )
