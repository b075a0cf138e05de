# SPDX-License-Identifier: MIT
"""Gives tests a pager, checks it afterwards, and reports cases as tests/run.sh counts them."""

import gc
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from support import Opener

import vmem

torch.set_num_threads(1)


@pytest.fixture
def open_pager() -> Iterator[Opener]:
    pagers: list[vmem.Pager] = []

    def open_one(device: str = "16M", host: str = "8M", disk: str = "512M") -> vmem.Pager:
        try:
            pagers.append(vmem.open(device_limit=device, host_limit=host, disk_limit=disk))
        except vmem.Error:
            gc.collect()  # An earlier test's cycles may still have views of its memory.
            pagers.append(vmem.open(device_limit=device, host_limit=host, disk_limit=disk))
        return pagers[-1]

    yield open_one
    for pager in pagers:
        with pager:
            if not pager.hold.closed:
                pager.validate()
                stats = pager.stats()
                assert all(map(int.__le__, stats.peak_bytes, stats.limit_bytes))


@pytest.fixture
def pager(open_pager: Opener) -> vmem.Pager:
    return open_pager()


def pytest_report_teststatus(report: Any) -> tuple[str, str, str] | None:
    if report.when != "call" and report.passed:
        return None
    word = {"passed": "      OK", "failed": " FAILED ", "skipped": " SKIPPED"}[report.outcome]
    return report.outcome, f"[ RUN      ] {report.nodeid}\n[ {word} ] \n", report.outcome
