#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Runs what only a GPU can show, and prints PASS, FAIL or NOT RUN with the figure for each."""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pack import pack, searched_first, use_packed
from verdict import FAIL, NOT_RUN, PASS, Verdict, judge, verdicts_in

ROOT = Path(__file__).resolve().parents[2]
TIME_LIMIT = 1800  # seconds, for one program


class Target(NamedTuple):
    """A bound on a figure of the rows whose name matches."""

    rows: str
    bound: float
    at_least: bool
    key: str = "ratio"


BENCHES = {
    "attention": [
        Target(r"1 x \d+ tokens, [a-z].*", 0.85, True),  # not the lossy formats
        Target(r"(?!1 x ).* tokens, [a-z].*", 0.85, True),
    ],
    "paging": [
        Target("bulk region from RAM", 0.95, True),
        Target("KV pages from RAM", 0.90, True),
    ],
    "growth": [Target("p99 step", 1.02, False)],
    "resume": [Target("from RAM", 0.85, True), Target("from disk", 0.85, True)],
    "link": [Target("both ways, .*", 0.80, True)],  # which training's 1.25 of its floor needs
    "codec": [
        Target("bf16: arriving", 1.25, True),
        Target("fingerprint", 0.80, True),
        Target("bf16: stored", 76, False, "value"),
        Target(".*, half zeros: stored", 58, False, "value"),
        Target("random: stored", 101, False, "value"),
    ],
}
BENCH_FLAGS = {"paging": ("--from", "ram")}

# The sanitizer's tool, and how the names of the tests that it runs over begin.
SANITIZED = {
    "memcheck": ("test_kernels", "test_codec", "test_kv"),
    "racecheck": ("test_kernels", "test_codec"),
    "synccheck": ("test_kernels", "test_codec"),
}


class Outcome(NamedTuple):
    status: int
    output: str
    log: Path

    def failure(self, name: str) -> Verdict:
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return Verdict(FAIL, f"{name}: status {self.status}: {last} (see {self.log})")


@dataclass
class Machine:
    build: Path
    logs: Path
    simulated: bool

    def run(self, name: str, *command: str | Path) -> Outcome:
        """Keeps the standard output, and then the errors, in a log."""
        environment = {
            "BUILD": str(self.build),
            "JOBS": "1",
            "PYTHON": sys.executable,  # The machine may have no network to install another from.
            "PYTHONPATH": searched_first(ROOT / "lib/python", "PYTHONPATH"),
            "VMEM_LIBRARY_DIR": str(self.build / "lib"),
            "VMEM_SIM": str(int(self.simulated)),
        }
        result = subprocess.run(
            ["timeout", "--foreground", "--kill-after=10", str(TIME_LIMIT), *command],
            cwd=ROOT,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
        log = self.logs / f"{name}.log"
        log.write_text(result.stdout + result.stderr)
        return Outcome(result.returncode, result.stdout, log)

    def tests(self) -> list[Path]:
        """By their sources, so that one that was not built fails."""
        sources = subprocess.check_output([ROOT / "tests/list.sh"], text=True).splitlines()
        return [
            self.build / source.removesuffix(".c") if source.endswith(".c") else ROOT / source
            for source in sources
        ]


def check_tests(machine: Machine) -> Iterator[Verdict]:
    backend = "sim" if machine.simulated else "gpu"
    outcome = machine.run("tests", ROOT / "tests/run.sh", backend, *machine.tests())
    if outcome.status:
        yield outcome.failure("test-gpu")
    else:
        yield Verdict(PASS, f"test-gpu: {outcome.output.splitlines()[-1]}")


def check_sanitizer(machine: Machine) -> Iterator[Verdict]:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if machine.simulated or not sanitizer:
        yield Verdict(NOT_RUN, "compute-sanitizer: it takes a GPU, and the CUDA toolkit on PATH")
        return
    for tool, prefixes in SANITIZED.items():
        # Tests make driver calls fail on purpose, so only the kernels' errors count.
        flags = ("--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no")
        for test in machine.tests():
            if test.suffix or not test.name.startswith(prefixes):
                continue
            name = f"compute-sanitizer {tool}, {test.name}"
            outcome = machine.run(f"{tool}-{test.name}", sanitizer, *flags, test)
            summary = re.search(r"SUMMARY: (0 .*)", outcome.output)
            if summary and not outcome.status:
                yield Verdict(PASS, f"{name}: {summary[1]}")
            else:
                yield outcome.failure(name)


def check_with_torch(title: str, name: str, machine: Machine) -> Iterator[Verdict]:
    needs = "transformers" if title == "Models" else "torch"
    if machine.simulated or not importlib.util.find_spec(needs):
        yield Verdict(NOT_RUN, f"{title} {name}: it takes a GPU, and a Python that has {needs}")
        return
    script = Path(__file__).resolve().with_name(f"{title.lower()}.py")
    outcome = machine.run(f"{script.stem}-{name}", sys.executable, script, name, machine.build)
    verdicts = verdicts_in(outcome.output)
    yield from verdicts
    if outcome.status or not verdicts:
        yield outcome.failure(f"{title} {name}")


def judge_report(name: str, report: dict[str, Any]) -> Iterator[Verdict]:
    for target in BENCHES[name]:
        rows = [row for row in report["rows"] if re.fullmatch(target.rows, row["name"])]
        if not rows:
            yield Verdict(FAIL, f"bench {name}: no row is named {target.rows}")
        for row in rows:
            title, figure = f"bench {name}, {row['name']}", row[target.key]
            if figure is None:
                yield Verdict(FAIL, f"{title}: no figure")
            elif report["backend"] != "cuda":
                yield Verdict(NOT_RUN, f"{title}: the simulator's timings are not a GPU's")
            else:
                share = f", {figure:.3f} of {row['limit'] or row['baseline']}"
                yield judge(
                    figure >= target.bound if target.at_least else figure <= target.bound,
                    f"{title}: {row['value']:.4g} {row['unit']}"
                    f"{share if target.key == 'ratio' else ''}; "
                    f"at {'least' if target.at_least else 'most'} {target.bound}",
                )


def check_bench(name: str, machine: Machine) -> Iterator[Verdict]:
    flags = ("--json", *BENCH_FLAGS.get(name, ()))
    outcome = machine.run(f"bench-{name}", machine.build / "bin/vmem", "bench", name, *flags)
    if outcome.status:
        yield outcome.failure(f"bench {name}")
    else:
        yield from judge_report(name, json.loads(outcome.output))


CHECKS: dict[str, Callable[[Machine], Iterator[Verdict]]] = {
    "tests": check_tests,
    **{f"sdpa-{name}": partial(check_with_torch, "SDPA", name) for name in ("view", "speed")},
    **{
        f"shim-{name}": partial(check_with_torch, "Shim", name)
        for name in ("frameworks", "floor", "named")
    },
    **{name: partial(check_bench, name) for name in BENCHES},
    **{
        f"models-{name}": partial(check_with_torch, "Models", name) for name in ("cache", "offload")
    },
    "sanitizer": check_sanitizer,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="The exit status is 0 only if every line is PASS."
    )
    parser.add_argument(
        "checks",
        nargs="*",
        metavar="CHECK",
        help=f"any of: {', '.join(CHECKS)} (default: all)",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--pack",
        type=Path,
        metavar="DIR",
        help="only build, and copy the result to a new DIR for another machine",
    )
    source.add_argument(
        "--prebuilt",
        type=Path,
        metavar="DIR",
        help="build nothing, and use DIR: a build directory, or from --pack",
    )
    parser.add_argument(
        "--logs",
        type=Path,
        metavar="DIR",
        help="where each program's output goes (default: gpu-logs in the build)",
    )
    parser.add_argument(
        "--sim",
        action="store_true",
        help="rehearse on the simulator; no speed is judged",
    )
    arguments = parser.parse_args()
    for name in set(arguments.checks) - set(CHECKS):
        parser.error(f"{name!r} is not a check: choose from {', '.join(CHECKS)}")
    if arguments.pack and arguments.pack.exists():
        parser.error(f"{arguments.pack} exists: --pack makes a new directory")
    if arguments.prebuilt and not (arguments.prebuilt / "bin/vmem").exists():
        parser.error(f"{arguments.prebuilt} has no bin/vmem: make it with --pack")
    return arguments


def build_tests(arguments: argparse.Namespace) -> None:
    make = ["make", "-s", "--no-print-directory", f"-j{os.cpu_count()}"]
    steps = [["tools/setup/packages.sh", "build", "test"], [*make, "test-programs"]]
    if not arguments.sim:
        steps.insert(1, [*make, "build/kernels/vmem.fatbin" if arguments.pack else "need-gpu"])
    for step in steps:
        if subprocess.run(step, cwd=ROOT, check=False).returncode:
            sys.exit(1)


def main() -> int:
    arguments = parse_arguments()
    build = (arguments.prebuilt or ROOT / "build").resolve()
    if arguments.prebuilt:
        use_packed(build)
    else:
        build_tests(arguments)
    if arguments.pack:
        pack(build, arguments.pack)
        print(f"On the GPU machine: tools/gpu/check.py --prebuilt {arguments.pack}")
        return 0
    machine = Machine(build, arguments.logs or build / "gpu-logs", arguments.sim)
    machine.logs.mkdir(parents=True, exist_ok=True)
    words = []
    for name in arguments.checks or CHECKS:
        for verdict in CHECKS[name](machine):
            print(verdict, flush=True)
            words.append(verdict.word)
    passed = words.count(PASS)
    print(f"\n{passed} passed, {words.count(FAIL)} failed, {words.count(NOT_RUN)} not run")
    return int(passed != len(words))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"check.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
