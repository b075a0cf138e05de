# SPDX-License-Identifier: MIT
"""tools/gpu/models.py, as far as the simulator can take it."""

import runpy
from typing import Any

import pytest

import vmem


@pytest.mark.parametrize(
    ("check", "words"), [("cache", "PASS NOT PASS NOT"), ("offload", "PASS NOT NOT")]
)
def test_a_rehearsal_compares_results_and_passes_no_speed(
    check: str, words: str, monkeypatch: Any, capsys: Any
) -> None:
    with vmem.open() as pager:
        if not pager.simulated:
            pytest.skip("on a GPU, tools/gpu/check.py runs it")
    monkeypatch.syspath_prepend("tools/gpu")
    runpy.run_path("tools/gpu/models.py")["main"](check)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == words.split()
