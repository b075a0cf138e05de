# SPDX-License-Identifier: MIT
"""The binary interface, a fact a line: libabigail reads the library's symbols, and the types of a
probe that is compiled from the headers. Enums that no function names, and macros, count too."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

SPARE = re.compile(r"reserved|padding")  # A later release may give these a meaning.
PROBE = r"""
#include <stdio.h>
#define SHOW(name) _Generic((name), char *: text, default: number)(#name, name)
static void text(const char *name, const char *value) { printf("macro %s \"%s\"\n", name, value); }
static void number(const char *name, unsigned long long value)
{ printf("macro %s %#llx\n", name, value); }
"""


def output(*command: str | Path, feed: str = "") -> str:
    done = subprocess.run(command, input=feed, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def symbols(library: Path) -> Iterator[str]:
    corpus = fromstring(output("abidw", "--debug-info-dir", "/nonexistent", library))
    yield f"soname {corpus.get('soname')}"
    for symbol in corpus.iter("elf-symbol"):
        yield f"symbol {symbol.get('name')} {symbol.get('version')}"


class Types:
    def __init__(self, corpus: Element) -> None:
        self.by_id = {node.get("id"): node for node in corpus.iter() if node.get("id")}

    def of(self, user: Element) -> Element:
        return self.by_id[user.get("type-id")]

    def spell(self, user: Element) -> str:
        node = self.of(user)
        if node.tag == "pointer-type-def":
            return self.spell(node) + "*"
        if node.tag == "qualified-type-def":
            return " ".join([self.spell(node), *(q for q in ("const", "volatile") if node.get(q))])
        if node.tag == "array-type-def":
            return self.spell(node) + "".join(f"[{part.get('length')}]" for part in node)
        if node.tag == "function-type":
            parameters = ", ".join(map(self.spell, node.findall("parameter")))
            return f"({parameters}) -> {self.spell(node.findall('return')[0])}"
        if node.tag == "typedef-decl" and not re.match(r"u?int\d|size_t|__", node.attrib["name"]):
            return self.spell(node)
        return node.attrib["name"]

    def layout(self, node: Element) -> Iterator[str]:
        name, fields = node.get("name"), node.findall("data-member")
        first = fields[0][0]
        grows = first.get("name") == "size" and self.spell(first) == "uint32_t"
        size = int(node.attrib["size-in-bits"]) // 8
        yield f"struct {name} {'at-least' if grows else 'exactly'} {size}"
        for field in fields:
            offset, member = int(field.get("layout-offset-in-bits", 0)) / 8, field[0]
            if not SPARE.match(member.attrib["name"]):
                yield f"field {name}.{member.get('name')} at {offset:g}: {self.spell(member)}"


def declarations(root: Path, work: Path) -> Iterator[str]:
    headers = [*sorted(root.glob("lib/include/vmem/*.h")), root / "kmod/uapi/vmem.h"]
    source = "".join(f'#include "{header.resolve()}"\n' for header in headers)
    cc = [*shlex.split(os.environ.get("CC", "cc")), f"-I{root}/lib/include", "-xc", "-"]
    plain = output(*cc, "-E", "-P", feed=source)
    macros = re.findall(
        r"^#define (VMEM_\w+) +\S", output(*cc, "-E", "-dM", feed=source), re.MULTILINE
    )
    for name in sorted(set(re.findall(r"\b(vmem_\w+)\(", plain))):
        source += f"__typeof__({name}) *function_{name};\n"
    for kind, name in re.findall(r"\b(struct|union|enum) (vmem_\w+)\s*{", plain):
        source += f"{kind} {name} type_{name};\n"
    shows = "".join(f"SHOW({name});" for name in macros)
    output(
        *cc, "-g", "-rdynamic", "-o", work / "probe", feed=f"{source}{PROBE}int main(){{{shows}}}"
    )
    yield from output(work / "probe").splitlines()

    corpus = fromstring(output("abidw", work / "probe"))
    types = Types(corpus)
    for variable in corpus.findall("abi-instr/var-decl"):
        kind, _, name = variable.attrib["name"].partition("_")
        node = types.of(variable)
        if kind == "function":
            yield f"function {name} {types.spell(node)}"
        elif kind == "type" and node.tag == "enum-decl":
            for value in node.iter("enumerator"):
                yield f"enum {name}.{value.get('name')} {value.get('value')}"
        elif kind == "type":
            yield from types.layout(node)
