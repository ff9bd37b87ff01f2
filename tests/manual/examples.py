"""Finds the examples in the manual's pages."""

import re
import shlex
from dataclasses import dataclass

from tests.e2e.daemon import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^ *(`{3,}|~{3,}) *(.*)\n((?:.*\n)*?) *\1$", re.M)


@dataclass(frozen=True)
class Example:
    line: int
    language: str
    text: str


def examples_in(page):
    """Each block, but each shell command alone, and the pieces of one program together."""
    found, programs = [], {}
    for block in _FENCED.finditer(page):
        line, language, text = page.count("\n", 0, block.start(3)) + 1, block[2], block[3]
        if language == "sh":
            found += _commands(line, text)
        elif language == "python" or (language == "cpp" and "int main(" not in text):
            first_line, code = programs.get(language, (line, ""))
            # Padded, so that errors have the page's line numbers.
            padding = "\n" * (line - 1 - code.count("\n"))
            piece = f"{{{padding}{text}}}" if language == "cpp" else padding + text
            programs[language] = first_line, code + piece
        else:
            found.append(Example(line, language, text))
    found += [Example(line, language, code) for language, (line, code) in programs.items()]
    return sorted(found, key=lambda example: example.line)


def _commands(first_line, script):
    command = ""
    for line, text in enumerate(script.splitlines(keepends=True), first_line):
        command += text
        try:
            words = shlex.split(command, comments=True)
        except ValueError:  # A quote is still open.
            continue
        if not command.endswith("\\\n"):
            if words:
                yield Example(line + 1 - command.count("\n"), "sh", command)
            command = ""
    assert not command, f"this command has no end: {command}"
