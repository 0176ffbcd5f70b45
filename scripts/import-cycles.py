#!/usr/bin/env python3
"""Lists the source files of each crate that import each other in a cycle.

A file imports the file that defines an item, even through a re-export.
Declaring a module and re-exporting from it are not imports. Tests are ignored.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(
    r'//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.S
)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.S | re.M)
PATH = re.compile(r"(?<![\w.])(?<!::)\w+(?:::\w+)*")
USE = re.compile(r"\b(pub(?:\(\w+\))? )?use ([^;]+);")


def expand(tree: str) -> Iterator[tuple[str, Name]]:
    """Each name that a `use` tree binds, with the path that it stands for."""
    stack: list[Name] = [()]
    path: Name = ()
    alias = ""
    for token in re.findall(r"as \w+|\w+|[{},*]", tree + ","):
        if token == "{":
            stack.append(stack[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = stack[-1] + (() if path == ("self",) else path)
                yield alias or whole[-1], whole
            if token == "}":
                stack.pop()
            path, alias = (), ""
        elif token.startswith("as "):
            alias = token[3:]
        else:
            path += (token,)


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.code: dict[Name, str] = {}
        self.bound: dict[Name, dict[str, Name]] = {}
        for file in source.rglob("*.rs"):
            if file.stem.endswith("tests"):
                continue
            module = file.relative_to(source).with_suffix("").parts
            if module[-1] == "mod" or module in [("lib",), ("main",)]:
                module = module[:-1]
            code = INLINE_TESTS.sub("", NOT_CODE.sub("", file.read_text()))
            trees = [tree for _, tree in USE.findall(code)]
            self.files[module] = file
            self.code[module] = re.sub(r"\bmod \w+;", "", USE.sub("", code))
            self.bound[module] = dict(n for t in trees for n in expand(t))

    def resolve(self, module: Name, path: Name) -> Name:
        """The module that defines what `path` names within `module`."""
        if not path:
            return module
        head, rest = path[0], path[1:]
        roots = {"crate": (), "super": module[:-1], "self": module}
        if head in roots:
            return self.resolve(roots[head], rest)
        if module + (head,) in self.files:
            return self.resolve(module + (head,), rest)
        target = self.bound[module].get(head, (head,))
        if target[0] == head:
            return module
        return self.resolve(module, target + rest)

    def imports(self, module: Name) -> set[Name]:
        names = {tuple(p.split("::")) for p in PATH.findall(self.code[module])}
        return {
            self.resolve(module, name)
            for name in names
            if len(name) > 1
            or name[0] in self.bound[module]
            and module + name not in self.files
        } - {module}

    def cycles(self) -> Iterator[str]:
        edges = {module: self.imports(module) for module in self.files}
        reach = {module: set(edges[module]) for module in edges}
        for between in edges:
            for module in edges:
                if between in reach[module]:
                    reach[module] |= reach[between]
        for module in sorted(edges):
            back = sorted(m for m in edges[module] if module in reach[m])
            if back:
                others = ", ".join("::".join(("crate",) + m) for m in back)
                yield f"{self.files[module]} is in a cycle through {others}"


if __name__ == "__main__":
    sources = sorted(Path("crates").glob("*/src"))
    found = [line for source in sources for line in Crate(source).cycles()]
    sys.exit("\n".join(found) or None)
