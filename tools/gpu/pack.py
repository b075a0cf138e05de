# SPDX-License-Identifier: MIT
"""Copies a build, with what it loads, for a GPU machine that has no packages and no network."""

import os
import re
import shutil
import subprocess
from pathlib import Path

PARTS = ("bin", "lib", "share", "tests", "examples")
# The C library and the compiler's run-time libraries stay the machine's own. So does the driver:
# the libcuda that some tests link is the simulator.
NATIVE = re.compile(r"(ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|vmem)\.so)")


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def pack(build: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for part in PARTS:
        if (build / part).is_dir():
            shutil.copytree(build / part, target / part, symlinks=True)
    (target / "deps").mkdir()
    if jq := shutil.which("jq"):  # the command's tests use it
        shutil.copy(jq, target / "deps")
    files = (path for path in target.rglob("*") if path.is_file() and not path.is_symlink())
    programs = [path for path in files if is_elf(path)]
    subprocess.run(["strip", "--strip-debug", *programs], check=True)
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False)
    for name, path in set(re.findall(r"(\S+) => (/.+) \(0x", listing.stdout)):
        if not NATIVE.match(name):
            shutil.copy(path, target / "deps" / name)


def searched_first(place: Path, variable: str) -> str:
    """The variable's list of directories, with `place` before them."""
    return ":".join(filter(None, (str(place), os.environ.get(variable))))


def use_packed(build: Path) -> None:
    """Lets child processes find what pack() copied."""
    for variable in ("LD_LIBRARY_PATH", "PATH"):
        os.environ[variable] = searched_first(build / "deps", variable)
