#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""The shim's checks on a GPU: frameworks bare, then under `vmem run`. Usage: shim.py PART BUILD"""

import ctypes
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from verdict import FAIL, NOT_RUN, Verdict, judge

MOST_LOSS = 1.02
# By the mode of access: each workload's most time at 150% of the limit, over its floor.
OVER_FLOOR = {
    "any": {"decode": 1.2, "prefill": 1.6},
    "named": {"decode": 1.10, "loaded decode": 1.10, "prefill": 1.10, "training": 1.25},
}
SEGMENTS = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
# Each library must pick the same kernels in every run, and take only the memory that it needs.
STEADY = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    "XLA_PYTHON_CLIENT_ALLOCATOR": "platform",
    "JAX_PLATFORMS": "cuda",
}
# Title: the workload, the module that it needs, and its variables.
PROGRAMS: dict[str, tuple[str, str, dict[str, str]]] = {
    "PyTorch inference": ("inference", "torch", {}),
    "PyTorch training": ("training", "torch", {}),
    "PyTorch inference, expandable segments": ("inference", "torch", SEGMENTS),
    "PyTorch training, expandable segments": ("training", "torch", SEGMENTS),
    "CUDA graph": ("graph", "torch", {}),
    "torch.compile": ("compile", "torch", {}),
    "JAX": ("jax", "jax", {}),
    "CuPy": ("cupy", "cupy", {}),
}


def run(workload: str, variables: dict[str, str], *prefix: str | Path) -> Any:
    script = Path(__file__).with_name("shim_workloads.py")
    output = subprocess.check_output(
        [*prefix, sys.executable, script, workload], env=os.environ | STEADY | variables
    )
    return json.loads(output.splitlines()[-1])


@contextmanager
def ballast(leave: int) -> Iterator[None]:
    """Holds all of the GPU's memory but `leave` bytes."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(free.value - leave))
    ):
        raise OSError("the ballast could not be allocated")
    try:
        yield
    finally:
        cuda.cuDevicePrimaryCtxRelease_v2(0)


def check_program(title: str, vmem: Path) -> Iterator[Verdict]:
    workload, _, variables = PROGRAMS[title]
    bare = run(workload, variables)
    fitting = run(workload, variables, vmem, "run", "--")
    ratio = fitting["seconds"] / bare["seconds"]
    yield judge(fitting["digest"] == bare["digest"], f"{title}, fitting: same results")
    yield judge(ratio <= MOST_LOSS, f"{title}, fitting: {ratio:.3f} of bare; at most {MOST_LOSS}")
    for access in OVER_FLOOR:
        with ballast(bare["bytes"] // 2):
            paged = run(workload, variables, vmem, "run", f"--access={access}", "--")
        yield judge(
            paged["digest"] == bare["digest"],
            f"{title}, at twice the free memory, --access {access}: same results "
            f"({paged['seconds'] / bare['seconds']:.1f} times as long)",
        )


@cache
def link_rate(both_ways: bool) -> float:
    """Bytes a second, to the GPU."""
    link = run("link both ways" if both_ways else "link", {})
    return float(link["bytes"] / link["seconds"])


def floor_of(phases: list[tuple[float, int, bool]], limit: int) -> float:
    """Each phase takes its compute time, or the link's time for the bytes that do not fit."""
    return sum(
        max(seconds, (touched - limit) / link_rate(dirty)) for seconds, touched, dirty in phases
    )


def check_floor(access: str, workload: str, vmem: Path) -> Iterator[Verdict]:
    bare = run(workload, {})
    limit = bare["bytes"] * 2 // 3
    floor, bound = floor_of(bare["phases"], limit), OVER_FLOOR[access][workload]
    flags = (f"--access={access}", f"--device-limit={limit}", "--disk-limit=0")
    for compress in (False, True) if access == "named" else (False,):
        paged = run(workload, {"VMEM_COMPRESS": str(int(compress))}, vmem, "run", *flags, "--")
        title = f"PyTorch {workload} at 150%, --access {access}{' --compress' * compress}"
        ratio = paged["seconds"] / floor
        yield judge(paged["digest"] == bare["digest"], f"{title}: same results")
        yield judge(
            ratio <= bound,
            f"{title}: {ratio:.2f} of the floor, which is {floor * 1e3:.1f} ms; at most {bound}",
        )


# What each part goes through, and how it checks one of them.
PARTS: dict[str, tuple[Iterable[str], Callable[[str, Path], Iterator[Verdict]]]] = {
    "frameworks": (PROGRAMS, check_program),
    "floor": (OVER_FLOOR["any"], partial(check_floor, "any")),
    "named": (OVER_FLOOR["named"], partial(check_floor, "named")),
}


def main() -> None:
    (names, check), vmem = PARTS[sys.argv[1]], Path(sys.argv[2]) / "bin/vmem"
    for name in names:
        module = PROGRAMS[name][1] if name in PROGRAMS else "torch"
        if not importlib.util.find_spec(module):
            print(Verdict(NOT_RUN, f"{name}: this Python has no {module}"))
            continue
        try:
            for verdict in check(name, vmem):
                print(verdict, flush=True)
        except (subprocess.CalledProcessError, OSError) as error:
            print(Verdict(FAIL, f"{name}: {error}"), flush=True)


if __name__ == "__main__":
    main()
