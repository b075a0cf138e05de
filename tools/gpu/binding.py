# SPDX-License-Identifier: MIT
"""The part of libvmem that the GPU checks call, over ctypes. Addresses and streams are integers."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_float, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

FP16, BF16 = 1, 2
OPEN_NO_DISK = 1
ATTEND_LEASED = 1


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(ctypes.Structure):
    """A struct that starts with its size."""

    def __init__(self, **values: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **values)


class Config(Sized):
    _fields_ = (
        fields(c_uint32, "size flags device reserved")
        + fields(c_uint64, "device_limit host_limit disk_limit")
        + fields(ctypes.c_char_p, "spill_dir")
    )


class KvConfig(Sized):
    _fields_ = fields(
        c_uint32,
        "size flags dtype layers kv_heads head_dim max_sequences max_tokens "
        "layers_per_group reserved",
    )


class KvBatch(Sized):
    _fields_ = fields(c_uint32, "size layer count padded_tokens") + fields(
        POINTER(c_uint32), "sequences new_tokens"
    )


class KvView(Sized):
    _fields_ = (
        fields(c_uint32, "size reserved")
        + fields(c_void_p, "k v lengths")
        + fields(c_uint64, "sequence_stride token_stride head_stride")
    )


class KvQuery(Sized):
    _fields_ = (
        fields(c_uint32, "size flags q_heads")
        + fields(c_float, "scale")
        + fields(c_void_p, "q out workspace")
        + fields(c_uint64, "workspace_bytes")
    )


class KvInfo(Sized):
    _fields_ = fields(c_uint32, "size layers_per_group sequences reserved") + fields(
        c_uint64, "workspace_bytes overhead_bytes"
    )


def words(values: Sequence[int]) -> Any:
    return (c_uint32 * len(values))(*values)


class Cache:
    """A pager with one KV cache, whose sequences are all in every batch."""

    def __init__(self, build: Path, config: Config, shape: KvConfig, stream: int) -> None:
        self.library = ctypes.CDLL(str(build.resolve() / "lib/libvmem.so.0"))
        self.library.vmem_last_error.restype = ctypes.c_char_p
        self.stream = c_void_p(stream)
        self.vm, self.kv = c_void_p(), c_void_p()
        self.sequences: list[int] = []
        self.info = KvInfo()
        self.call("open", byref(config), byref(self.vm))
        try:
            self.call("kv_create", self.vm, byref(shape), byref(self.kv))
            self.call("kv_info", self.kv, byref(self.info))
            for _ in range(shape.max_sequences):
                sequence = c_uint32()
                self.call("kv_add", self.kv, self.stream, byref(sequence))
                self.sequences.append(sequence.value)
        except OSError:
            self.close()
            raise

    def call(self, name: str, *arguments: Any) -> None:
        result = getattr(self.library, f"vmem_{name}")(*arguments)
        if result:
            cause = self.library.vmem_last_error().decode(errors="replace")
            raise OSError(-result, f"vmem_{name}: {cause}")

    def close(self) -> None:
        if self.kv:
            self.call("kv_destroy", self.kv)
        self.library.vmem_close(self.vm)

    def batch(self, layer: int) -> KvBatch:
        return KvBatch(layer=layer, count=len(self.sequences), sequences=words(self.sequences))

    def append(self, layer: int, tokens: int, k: int, v: int) -> None:
        """Adds as many tokens to each sequence, from [sequence][token][head][dim]."""
        batch = self.batch(layer)
        batch.new_tokens = words([tokens] * batch.count)
        self.call("kv_append", self.kv, byref(batch), c_void_p(k), c_void_p(v), self.stream)

    @contextmanager
    def lease(self, layer: int) -> Iterator[KvView]:
        batch, view, lease = self.batch(layer), KvView(), c_void_p()
        self.call("kv_acquire", self.kv, byref(batch), self.stream, byref(view), byref(lease))
        try:
            yield view
        finally:
            self.call("release", lease)

    def attend_leased(self, layer: int, q_heads: int, q: int, out: int, workspace: int) -> None:
        query = KvQuery(
            flags=ATTEND_LEASED,
            q_heads=q_heads,
            q=q,
            out=out,
            workspace=workspace,
            workspace_bytes=self.info.workspace_bytes,
        )
        self.call("kv_attend", self.kv, byref(self.batch(layer)), byref(query), self.stream)
