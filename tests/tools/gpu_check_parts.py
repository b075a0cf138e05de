# SPDX-License-Identifier: MIT
"""The parts of tools/gpu/ that need no GPU. test_gpu_check.sh runs this on the simulator."""

import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

sys.path[:0] = ["tools/gpu", "tools/bench"]

from check import Machine, judge_report
from plot import measured, modelled
from verdict import FAIL, NOT_RUN, PASS, Verdict, verdicts_in


def judged(name: str, ratios: dict[str, float | None], backend: str = "cuda") -> list[str]:
    rest = {"unit": "GB/s", "baseline": None, "limit": "a copy"}
    rows = [{"name": row, "ratio": ratio, "value": ratio, **rest} for row, ratio in ratios.items()]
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

    def test_the_link_and_the_codec(self) -> None:
        both: dict[str, float | None] = {
            "both ways, bulk pages": 0.80,
            "both ways, 2 MiB aliased": 0.79,
        }
        self.assertEqual(judged("link", both), [PASS, FAIL])
        names = (
            "bf16: arriving",
            "fingerprint",
            "bf16: stored",
            "bf16, half zeros: stored",
            "random: stored",
        )
        for figures, word in ((1.25, 0.80, 76, 58, 101), PASS), ((1.24, 0.79, 77, 59, 102), FAIL):
            self.assertEqual(judged("codec", dict(zip(names, figures, strict=True))), [word] * 5)

    def test_no_figure_is_no_pass(self) -> None:
        self.assertEqual(judged("growth", {}), [FAIL])
        self.assertEqual(judged("growth", {"p99 step": None}), [FAIL])
        self.assertEqual(judged("growth", {"p99 step": 1}, "sim"), [NOT_RUN])

    def test_verdicts_survive_printing(self) -> None:
        verdicts = [Verdict(word, "a: b") for word in (PASS, FAIL, NOT_RUN)]
        self.assertEqual(verdicts_in("\nPASSING by\n".join(map(str, verdicts))), verdicts)


class Running(unittest.TestCase):
    def test_no_test_needs_the_module_or_installs(self) -> None:
        tests = Machine(Path("built"), Path(), simulated=True).tests()
        self.assertIn(Path("built/tests/unit/test_policy"), tests)
        self.assertIn(Path("tests/cli/test_bench_policy.sh").resolve(), tests)
        self.assertFalse({test.parent.name for test in tests} & {"selftests", "guest", "install"})

    def test_the_users_packages_are_still_found(self) -> None:
        with tempfile.TemporaryDirectory() as logs, mock.patch.dict(os.environ, PYTHONPATH="/own"):
            machine = Machine(Path("built"), Path(logs), simulated=True)
            output = machine.run("path", "printenv", "PYTHONPATH").output
        self.assertEqual(output, f"{Path('lib/python').resolve()}:/own\n")


class Charts(unittest.TestCase):
    def test_the_model_says_what_it_is(self) -> None:
        chart = modelled({150: {"vmem": 2e5, "floor_with_no_room": 1e5, "lru": 5e5}})
        self.assertIn("not a measurement", chart.title)
        self.assertEqual([curve.points for curve in chart.curves], [{150: 5}, {150: 10}, {150: 2}])

    def test_only_a_gpu_is_drawn_as_measured(self) -> None:
        row = {"value": 9.0, "limit_value": 10.0, "baseline_value": None}
        rows = [{"name": name, **row} for name in ("device memory", "paged, at 150%")]
        chart = measured({"backend": "cuda", "device": "X", "rows": rows})
        self.assertEqual([curve.points for curve in chart.curves], [{150: 9}, {150: 10}])
        with self.assertRaisesRegex(SystemExit, "not a GPU's"):
            measured({"backend": "sim", "device": "X", "rows": rows})


if __name__ == "__main__":
    unittest.main()
