"""Today's CLI takes the released commands, flags and variables, and prints what it did."""

import os
import re
import shlex
import subprocess

from tests.e2e.daemon import BIN
from tests.e2e.package.build import run
from tests.release.releases import found

MANUAL = "docs/cli.md"
FLAG = r"(?<![\w-])--?[a-z][a-z-]*"


def usage(*command):
    """The declarations in --help, without the descriptions, which may mention other flags."""
    text = run(BIN / "segreduce", *command, "--help")
    assert f"segreduce {' '.join(command)}".strip() + " [" in text, f"there is no {command}"
    return re.findall(r"^ {2,10}(-\S+(?: \S+)*)", text, re.M)


def flags_of(*command):
    return {flag for line in usage(*command) for flag in re.findall(FLAG, line.split(" Needs")[0])}


def first_cells(release, title):
    """The first column of the table in one section of the manual."""
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", release.text(MANUAL), re.M))
    return re.findall(r"^\| (`.*?) \|", sections.get(title, ""), re.M)


def test_every_released_command_takes_its_flags(release):
    everywhere = flags_of()
    connecting = re.findall(FLAG, " ".join(first_cells(release, "Connecting")))
    assert set(found(connecting, "flags for connecting")) - everywhere == set()

    anywhere = set(everywhere)
    for synopsis in found(first_cells(release, "Commands"), "commands"):
        command = re.match(r"`(\w+)", synopsis)[1]
        released = re.findall(FLAG, " ".join([synopsis, *first_cells(release, command)]))
        anywhere |= (own := flags_of(command))
        assert set(released) - own - everywhere == set(), command

    # The source also has the short forms, which the manual leaves out.
    source = "client/cli/main.cc" if release.version == "0.1.0" else "client/cli/command_flags.cc"
    literals = re.findall(r'"((?:-\w,)?--[a-z-]+)"', release.text(source))
    assert {flag for text in found(literals, "flags") for flag in text.split(",")} <= anywhere


def test_every_released_variable_still_sets_its_flag(release):
    today = usage()
    rows = [row for row in release.rows(MANUAL, "`--") if "SEGREDUCE_" in row[1]]
    for flags, variables, _ in found(rows, "variables"):
        for flag, name in zip(re.findall(FLAG, flags), re.findall(r"\w+", variables), strict=False):
            [line] = [line for line in today if flag in re.findall(FLAG, line.split()[0])]
            assert re.search(rf"\b{name}\b", line), line


def test_the_released_manuals_session_prints_the_same(release, daemon):
    session = release.blocks(MANUAL, "console")[0]
    for command, shown in found(
        re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M), "commands"
    ):
        program, *words = shlex.split(command)
        env = os.environ | {"SEGREDUCE_SERVER": daemon.address}
        done = subprocess.run([BIN / program, *words], env=env, capture_output=True, text=True)
        if failure := re.match(r"segreduce: \w+: ", shown):  # The message's words may improve.
            assert (done.returncode, done.stderr[: failure.end()]) == (1, failure[0])
        else:
            assert (done.returncode, done.stdout.split()) == (0, shown.split()), done.stderr
