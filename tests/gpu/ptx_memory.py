"""A GPU's memory, which checks every access. The upper half of an address says which array it is in."""

import numpy as np

_NOBODY = -1


def unwritten(shape, dtype):
    """NaN, or -1: whatever a kernel fails to write shows in its results."""
    return np.full(np.prod(shape, dtype=int) * np.dtype(dtype).itemsize, 255, np.uint8).view(dtype).reshape(shape)


class Region:
    """An array that all threads see, or if it has a `stride`, so many bytes for each thread."""

    def __init__(self, array, is_writable=True, stride=0):
        self._bytes, self._is_writable, self._stride = array.reshape(-1).view(np.uint8), is_writable, stride
        self.size = stride or self._bytes.size

    def _places(self, threads, offsets, dtype):
        assert not (offsets % dtype.itemsize).any(), "an unaligned access"
        assert offsets.max() + dtype.itemsize <= self.size, "an access out of bounds"
        whole = self._bytes[: self._bytes.size // dtype.itemsize * dtype.itemsize]
        return whole.view(dtype), (threads * self._stride + offsets) // dtype.itemsize

    def load(self, threads, offsets, dtype):
        elements, indices = self._places(threads, offsets, dtype)
        return elements[indices]

    def store(self, threads, offsets, values):
        assert self._is_writable, "a write to an operand"
        elements, indices = self._places(threads, offsets, values.dtype)
        elements[indices] = values


class SharedRegion(Region):
    """Threads that run in step would hide a missing barrier. So this notes who has touched each word since the last."""

    def __init__(self, size):
        super().__init__(unwritten(size, np.uint8))
        self._readers, self._writers = np.full((2, size // 4), _NOBODY)

    def barrier(self):
        self._readers[:] = self._writers[:] = _NOBODY

    def load(self, threads, offsets, dtype):
        values, writers = super().load(threads, offsets, dtype), self._writers[offsets // 4]
        assert ((writers == _NOBODY) | (writers == threads)).all(), "a read that races with a write"
        self._readers[offsets // 4] = threads
        return values

    def store(self, threads, offsets, values):
        super().store(threads, offsets, values)
        readers = self._readers[offsets // 4]
        assert ((readers == _NOBODY) | (readers == threads)).all(), "a write that races with a read"
        self._writers[offsets // 4] = threads


class Memory:
    def __init__(self):
        self._regions = [None]  # A null pointer leads nowhere.

    def add(self, region):
        """Its address."""
        self._regions.append(region)
        return len(self._regions) - 1 << 32

    def find(self, addresses):
        """The region that they are all in, and how far into it each is."""
        numbers = addresses >> 32
        assert (numbers == numbers[0]).all() and 0 < numbers[0] < len(self._regions), "an access out of bounds"
        return self._regions[numbers[0]], addresses & 2**32 - 1
