# SPDX-License-Identifier: MIT
"""The parts of tools/gpu/ that need no GPU. test_gpu_check.sh runs this on the simulator."""

import sys
import unittest

sys.path.insert(0, "tools/gpu")

from check import judge_report
from verdict import FAIL, NOT_RUN, PASS, Verdict, verdicts_in


def judged(name: str, ratios: dict[str, float | None], backend: str = "cuda") -> list[str]:
    rest = {"value": 1.0, "unit": "GB/s", "baseline": None, "limit": "a copy"}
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


if __name__ == "__main__":
    unittest.main()
