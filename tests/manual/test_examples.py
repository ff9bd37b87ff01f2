"""Every fenced block of the manual is tried as it is printed, or is listed here with a reason."""

import json
import re
import tempfile
from pathlib import Path

import pytest

from tests.e2e.conftest import start_daemon
from tests.e2e.daemon import ROOT
from tests.e2e.package.build import run
from tests.manual import programs, settings
from tests.manual.examples import PAGES, examples_in
from tests.manual.reader import Reader

__all__ = ["start_daemon"]

# A language, a pattern in the example, and the function that tries it or the reason why none can.
# The first row that fits decides.
WAYS = [
    ("python", "", programs.python),
    ("py", r"segreduce\.torch", programs.pytorch_fragment),
    ("console", r"\A\$ (segreduce|printf|seq) ", programs.transcript),
    ("sh", r"\A(build/bin/)?segreduce-server ", programs.daemon),
    ("sh", r"\A((build/bin/)?segreduce|cp|ln) ", programs.shell),
    ("sh", r"\Apip install \./", programs.pip),
    ("sh", r"\Agrpcurl ", programs.grpcurl),
    ("sh", r"\Ahelm install ", settings.helm_install),
    ("cpp", r"int main\(", programs.cpp_program),
    ("cpp", "<segreduce/core.h>", programs.cpp_fragments),
    ("cmake", "", programs.cmake),
    ("json", '"tenants"', settings.token_file),
    ("yaml", r"\Asidecars:", settings.sidecars),
    ("yaml", r"\Adependencies:", settings.subchart),
    ("yaml", "scrape_configs:", settings.prometheus),
    ("yaml", "seriesQuery:", settings.adapter_rule),
    ("promql", "DCGM_", settings.hardware_join),
    ("mermaid", "", "is a diagram"),
    ("sh", r"\A\./run (demo|test)\b", "builds everything; .ci/run runs it"),
    ("sh", r"\Actest |/pytest ", "runs these tests"),
    ("sh", r"\A(cmake --preset|build/fuzz/)", "needs a long build"),
    ("sh", r"-m tests\.e2e\.server\.", "takes minutes; tests/e2e/server has a short run"),
    ("sh", r"\A\./run gpu|-m tests\.bench\.", "needs a GPU"),
    ("sh", r"\Adocker ", "needs Docker"),
    ("sh", r"\Akubectl ", "needs a cluster"),
    ("sh", r"\Asudo ", "needs root"),
]
EXAMPLES = {page: examples_in((ROOT / page).read_text()) for page in PAGES}


def row_for(example):
    rows = (row for row in WAYS if row[0] == example.language and re.search(row[1], example.text))
    return next(rows, (None, None, None))


def tried(page):
    return [(e, way) for e in EXAMPLES[page] if callable(way := row_for(e)[2])]


def test_every_example_has_a_row_and_every_row_an_example():
    rows = {f"{page}:{e.line}": row_for(e) for page in PAGES for e in EXAMPLES[page]}
    assert [place for place, row in rows.items() if row not in WAYS] == []
    assert [row for row in WAYS if row not in rows.values()] == []


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nseq 3\nmake install\n```",
        "```yaml\nreplicas: 2\n```",
        "```\nsegreduce health\n```",
        "- In a list:\n  ~~~toml\n  a = 1\n  ~~~",
    ],
)
def test_an_example_without_a_row_is_noticed(page):
    assert row_for(examples_in(page)[-1]) not in WAYS


@pytest.fixture
def folder():
    """Not tmp_path, which can be too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="segreduce-") as name:
        yield Path(name)


@pytest.mark.parametrize("page", [page for page in PAGES if tried(page)])
def test_a_reader_can_follow(page, folder, start_daemon):
    reader = Reader(folder, start_daemon)
    skipped = set()
    for example, way in tried(page):
        print(f"trying {page}:{example.line}")
        try:
            way(reader, example.text)
        except pytest.skip.Exception as skip:  # The rest of the page may need no such tool.
            skipped.add(skip.msg)
    if skipped:
        pytest.skip("in part: " + "; ".join(sorted(skipped)))


def test_commands_that_cannot_run_here_name_what_exists():
    presets = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    listed = [e for page in PAGES for e in EXAMPLES[page] if isinstance(row_for(e)[2], str)]
    for command in (example.text for example in listed if example.language == "sh"):
        run("bash", "-n", input=command)
        for path in re.findall(r"\b(?:scripts|tests)/[\w./-]+", command):
            assert (ROOT / path).exists(), command
        for preset in re.findall(r"--preset (\w+)", command):
            assert preset in [each["name"] for each in presets], command
        for module, arguments in re.findall(r" -m (tests\S+)(.*)", command):
            source = (ROOT / f"{module.replace('.', '/')}.py").read_text()
            for flag in re.findall(r"--[\w-]+", arguments):
                assert f'"{flag}"' in source, command
