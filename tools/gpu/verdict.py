# SPDX-License-Identifier: MIT
"""The result of one check, as a line that both people and check.py read."""

from typing import NamedTuple

PASS, FAIL, NOT_RUN = "PASS", "FAIL", "NOT RUN"


class Verdict(NamedTuple):
    word: str
    text: str

    def __str__(self) -> str:
        return f"{self.word:<8} {self.text}"


def judge(passed: bool, text: str) -> Verdict:
    return Verdict(PASS if passed else FAIL, text)


def verdicts_in(output: str) -> list[Verdict]:
    lines = (Verdict(line[:9].rstrip(), line[9:]) for line in output.splitlines())
    return [line for line in lines if line.word in (PASS, FAIL, NOT_RUN)]
