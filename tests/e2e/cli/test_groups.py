"""`groups` lists the keys that Python grouped, of every kind and in every format."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import segreduce
from segreduce.v1 import array_pb2, group_pb2
from tests.e2e.cli.program import GRPC_ONLY
from tests.e2e.daemon import open_channel

AWKWARD = ["", "a\tb\nc", 'say "hi", twice', "x\\y", "été"]


@pytest.fixture
def group(daemon):
    """Takes keys, and returns their grouping as the program names it."""
    with segreduce.Client(daemon.address) as client:
        yield lambda keys: "@" + client.group(keys).id


def test_strings(cli, group):
    grouping = group(["Oslo", "Lima", None, "Oslo"])
    assert cli.text("groups", grouping) == "key\tsize\nLima\t1\nOslo\t2\n"
    keys = cli.json("groups", grouping)["results"]["key"]
    assert keys == {"type": "text", "shape": [2], "values": ["Lima", "Oslo"]}


def test_several_columns(cli, group):
    grouping = group([["b", "a", "b", "b"], [1.5, 7, -2, 1.5], [True, False, True, True]])
    assert cli.text("groups", grouping).splitlines() == [
        "key_0\tkey_1\tkey_2\tsize",
        "a\t7\t0\t1",
        "b\t-2\t1\t1",
        "b\t1.5\t1\t2",
    ]


@GRPC_ONLY
@pytest.mark.parametrize(
    ("unit", "times", "shown"),
    [
        ("Y", ["2026"], ["2026-01"]),
        ("M", ["0800-12", "2026-05"], None),
        ("W", ["2026-04-30"], None),
        ("ns", ["1969-12-31", "2026-05-01"], None),
        ("15m", ["2026-05-01T00:00:00", "2026-05-01T13:45:00"], None),
        ("ns", ["1969-12-31T23:59:59.750", "2026-05-01T00:00:00.000"], None),
        ("as", ["1970-01-01T00:00:00.000000000000000001"], None),
    ],
)
def test_moments(cli, group, unit, times, shown):
    listed = cli.json("groups", group(np.array(times, f"M8[{unit}]")))
    assert listed["results"]["key"]["values"] == (shown or times)


@GRPC_ONLY
@pytest.mark.parametrize(
    ("unit", "ticks", "shown"),
    [
        ("us", [-500_000, 90_000_000], ["-0.500s", "90.000s"]),
        ("h", [1, 24], ["3600s", "86400s"]),
        ("h", [-24, 48], ["-1d", "2d"]),
        ("Y", [2], ["24M"]),
    ],
)
def test_lengths_of_time(cli, group, unit, ticks, shown):
    listed = cli.json("groups", group(np.array(ticks, f"m8[{unit}]")))
    assert listed["results"]["key"]["values"] == shown


@GRPC_ONLY
def test_each_format_keeps_awkward_strings_apart(cli, group):
    grouping = group(AWKWARD)
    for name in ("keys.csv", "keys.tsv", "keys.json"):
        assert cli.text("groups", grouping, "--output", name) == ""
    with open("keys.csv", newline="", encoding="utf-8") as file:
        assert [row["key"] for row in csv.DictReader(file)] == AWKWARD
    assert json.loads(Path("keys.json").read_text())["results"]["key"]["values"] == AWKWARD
    printed = cli.text("groups", grouping)
    assert printed == Path("keys.tsv").read_text(encoding="utf-8")
    escaped = ["", r"a\x09b\x0ac", 'say "hi", twice', r"x\\y", "été"]
    assert printed.splitlines()[1:] == [f"{key}\t1" for key in escaped]

    blobs = cli.json("groups", group([b"id", b"\xff\x00"]))["results"]["key"]
    assert (blobs["type"], blobs["values"]) == ("bytes", ["id", r"\xff\x00"])


@GRPC_ONLY
def test_an_archive_holds_numbers_alone(cli, group):
    report = cli.json("groups", group(np.float32([2.5, 1, 2.5])), "-o", "keys.npz")
    assert report["results"]["key"] == {"type": "f32", "shape": [2]}
    saved = np.load("keys.npz")
    assert (saved["key"].tolist(), saved["size"].tolist()) == ([1, 2.5], [1, 2])
    assert "must end in .npz" in cli.error("groups", group([1]), "-o", "no.npy")
    assert "key_1 has strings" in cli.error("groups", group([[1], ["a"]]), "-o", "no.npz")
    assert [path.name for path in cli.folder.iterdir()] == ["keys.npz"]


@GRPC_ONLY
def test_no_groups(cli, group):
    assert cli.text("groups", group([None])) == "key\tsize\n"
    cli.text("groups", group(np.float32([np.nan])), "-o", "none.npz")
    assert np.load("none.npz")["key"].shape == (0,)


def inline(numbers, kind=array_pb2.ELEMENT_TYPE_I64):
    return {"type": kind, "shape": [len(numbers)], "data": numbers.tobytes()}


def labels_of(**column):
    return group_pb2.Labels(columns=[{"stride": 1, **column}]).SerializeToString()


ONE, FAR = inline(np.int64([1])), inline(np.int64([2**62]))


@GRPC_ONLY
@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (b"\xff", "no Labels message"),
        (b"\x10\x01", "no columns"),
        (labels_of(), "unknown kind"),
        (labels_of(numbers=ONE, stride=0), "no stride"),
        (labels_of(numbers=inline(np.int64([]))), "no entries"),
        (labels_of(texts={"lengths": inline(np.int64([-1])), "data": b"a"}), "past the data"),
        (labels_of(times={"ticks": ONE, "unit": "moons"}), "unknown unit 'moons'"),
        (labels_of(times={"ticks": FAR, "unit": "W"}), "too far from 1970"),
    ],
)
def test_labels_that_make_no_sense_are_an_error(cli, daemon, labels, words):
    as_bytes = inline(np.frombuffer(labels, np.uint8), array_pb2.ELEMENT_TYPE_U8)
    request = group_pb2.GroupRequest(keys={"array": ONE}, labels={"array": as_bytes})
    with open_channel(daemon.address) as channel:
        call = channel.unary_unary("/segreduce.v1.SegreduceService/Group")
        made = group_pb2.GroupResponse.FromString(call(request.SerializeToString()))
    error = cli.error("groups", made.buffer.id)
    assert "UNSUPPORTED" in error and words in error
