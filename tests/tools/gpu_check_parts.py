# SPDX-License-Identifier: MIT
"""The parts of tools/gpu/ that need no GPU. test_gpu_check.sh runs this on the simulator."""

import ctypes
import errno
import os
import random
import struct
import sys
import unittest
from contextlib import closing
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

sys.path.insert(0, "tools/gpu")

from binding import FP16, OPEN_NO_DISK, Cache, Config, KvConfig
from check import judge_report
from verdict import FAIL, NOT_RUN, PASS, Verdict, verdicts_in

BUILD = Path(os.environ.get("BUILD", "build"))


def judged(name: str, ratios: dict[str, float | None], backend: str = "cuda") -> list[str]:
    rest = {"value": 1.0, "unit": "GB/s", "baseline": "a copy"}
    rows = [{"name": row, "ratio": ratio, **rest} for row, ratio in ratios.items()]
    return [each.word for each in judge_report(name, {"backend": backend, "rows": rows})]


class Thresholds(unittest.TestCase):
    def test_each_side_of_each_bound(self) -> None:
        bulk, kv = "bulk region from RAM", "KV pages from RAM"
        self.assertEqual(judged("paging", {bulk: 0.95, kv: 0.89}), [PASS, FAIL])
        self.assertEqual(judged("paging", {bulk: 0.94, kv: 0.90}), [FAIL, PASS])
        one, many = "1 x 9 tokens, in a graph", "64 x 9 tokens, in a graph"
        lossy = {"1 x 9 tokens, FP8 in a graph": 0.1}
        self.assertEqual(judged("attention", {one: 0.85, many: 0.84, **lossy}), [PASS, FAIL])
        self.assertEqual(judged("attention", {one: 0.84, many: 0.85}), [FAIL, PASS])
        self.assertEqual(judged("growth", {"p50 step": 2, "p99 step": 1.02}), [PASS])
        self.assertEqual(judged("growth", {"p99 step": 1.03}), [FAIL])
        self.assertEqual(judged("resume", {"from RAM": 0.85, "from disk": 0.84}), [PASS, FAIL])

    def test_no_figure_is_no_pass(self) -> None:
        self.assertEqual(judged("growth", {}), [FAIL])
        self.assertEqual(judged("growth", {"p99 step": None}), [FAIL])
        self.assertEqual(judged("growth", {"p99 step": 1}, "sim"), [NOT_RUN])

    def test_verdicts_survive_printing(self) -> None:
        verdicts = [Verdict(word, "a: b") for word in (PASS, FAIL, NOT_RUN)]
        self.assertEqual(verdicts_in("\nPASSING by\n".join(map(str, verdicts))), verdicts)


class Binding(unittest.TestCase):
    def setUp(self) -> None:
        self.driver = ctypes.CDLL(str(BUILD.resolve() / "lib/vmem/sim/libcuda.so.1"))
        context = c_void_p()
        self.cu("Init", 0)
        self.cu("DevicePrimaryCtxRetain", byref(context), 0)
        self.cu("CtxSetCurrent", context)

    def cu(self, name: str, *arguments: Any) -> None:
        self.assertEqual(getattr(self.driver, f"cu{name}")(*arguments), 0, name)

    def upload(self, values: list[int]) -> int:
        data, address = struct.pack(f"{len(values)}e", *values), c_uint64()
        self.cu("MemAlloc_v2", byref(address), c_size_t(len(data)))
        self.cu("MemcpyHtoDAsync_v2", address, data, c_size_t(len(data)), None)
        self.cu("StreamSynchronize", None)
        return address.value

    def download(self, address: int, count: int) -> list[float]:
        data = ctypes.create_string_buffer(2 * count)
        self.cu("MemcpyDtoHAsync_v2", data, c_uint64(address), c_size_t(2 * count), None)
        self.cu("StreamSynchronize", None)
        return list(struct.unpack(f"{count}e", data.raw))

    def cache(self, head_dim: int) -> Cache:
        shape = KvConfig(
            dtype=FP16,
            layers=2,
            kv_heads=2,
            head_dim=head_dim,
            max_sequences=3,
            max_tokens=4,
        )
        return Cache(BUILD, Config(flags=OPEN_NO_DISK, device_limit=64 << 20), shape, 0)

    def test_a_view_and_attention(self) -> None:
        """Three sequences of four tokens, with two heads of 64. Zero queries give V's mean."""
        k, v = (random.Random(seed).choices(range(100), k=3 * 4 * 128) for seed in (1, 2))
        with closing(self.cache(64)) as cache:
            cache.append(1, 4, self.upload(k), self.upload(v))
            q, out = self.upload([0] * 3 * 128), self.upload([-1] * 3 * 128)
            workspace = self.upload([7] * (cache.info.workspace_bytes // 2))
            with cache.lease(1) as view:
                last = 2 * (2 * view.sequence_stride + 3 * view.token_stride + view.head_stride)
                self.assertEqual(self.download(view.k + last, 64), k[-64:])
                self.assertEqual(self.download(view.v + last, 64), v[-64:])
                cache.attend_leased(1, 2, q, out, workspace)
            means = [
                sum(v[512 * i + j : 512 * (i + 1) : 128]) / 4 for i in range(3) for j in range(128)
            ]
            self.assertEqual(self.download(out, 3 * 128), means)

    def test_an_error_names_its_cause_and_closes_the_pager(self) -> None:
        with self.assertRaisesRegex(OSError, "96") as raised:
            self.cache(96)
        self.assertEqual(raised.exception.errno, errno.EINVAL)
        self.cache(64).close()


if __name__ == "__main__":
    unittest.main()
