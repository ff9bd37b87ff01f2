"""Types, storage and durability of uploads; transactions, writes and appends."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.e2e.cli.program import GRPC_ONLY


def rows_of(cli, buffer):
    return cli.json("download", buffer)["values"]


def listed(cli, column):
    return {buffer["name"]: buffer[column] for buffer in cli.json("buffers")}


@GRPC_ONLY
@pytest.mark.parametrize(
    ("values", "dtype", "code"),
    [
        (np.float64([0.1, -65504, 1 + 2**-11 + 2**-40, np.inf, np.nan]), "f16", "f2"),
        (np.arange(40_000, dtype=">i4").reshape(-1, 2), "f32", "f4"),
        (np.float16([0.1, -2]), "f64", "f8"),
        (np.int64([-128, 127]), "i8", "i1"),
        (np.int8([0, 127]), "u64", "u8"),
    ],
)
def test_a_file_is_converted_as_numpy_would(cli, values, dtype, code):
    np.save("in.npy", values)
    cli.text("download -o out.npy", cli.text("upload in.npy --dtype", dtype).strip())
    assert_array_equal(np.load("out.npy"), values.astype(code), strict=True)


@pytest.mark.parametrize(("storage", "steps"), [("int8", 255), ("int4", 15)])
def test_any_numbers_can_be_quantised(cli, storage, steps):
    table = np.random.default_rng(1).random((30, 9)).astype("f2")
    np.save("in.npy", table)
    made = cli.json(f"upload in.npy --name {storage} --storage {storage}")
    assert (made["type"], made["storage"]) == ("f32", storage)
    assert re.search(rf"^{storage} .* {storage} +false +- +0$", cli.text("buffers"), re.MULTILINE)
    errors = np.abs(rows_of(cli, storage) - table.astype("f4"))
    assert 0.25 / steps < errors.max() < 0.51 / steps
    cli.text(f"append {storage}", [7] * 9)
    assert_allclose(rows_of(cli, f"{storage}[30:]"), [[7] * 9])
    assert "UNSUPPORTED" in cli.error(f"write {storage} --add", [7] * 9)


@pytest.mark.parametrize(
    ("flags", "row"),
    [
        ("torch --storage int8", bytes([1, 2]) + np.float32([0.5, -1]).tobytes()),
        ("torch --storage int4", bytes([0x21]) + np.float16([0.5, -1]).tobytes()),
        ("fbgemm --storage int8 --width 2", np.float16([0.5, -1]).tobytes() + bytes([1, 2, 9])),
    ],
    ids=["torch8", "torch4", "fbgemm8"],
)
def test_rows_that_are_quantised_already(cli, flags, row):
    np.save("packed.npy", np.frombuffer(row * 2, "u1").reshape(2, -1))
    buffer = cli.text("upload packed.npy --packed " + flags).strip()
    assert rows_of(cli, buffer) == [[-0.5, 0]] * 2


@GRPC_ONLY
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("1,128 --dtype i8", "UNSUPPORTED: 128 is outside the range of i8"),
        ("-1 --dtype u64", "-1 is outside the range of u64"),
        ("1.5 --dtype i32", "1.5 is floating, but must be i32"),
        ("65520 --dtype f16", "65520 is too large for f16"),
        ("[[1,nan]] --storage int8", "UNSUPPORTED.*nan"),
        ("1,2 --storage int8", "int8"),
        ("1 --storage int2", "int2 is not one of plain, int8, int4"),
        ("1 --packed torch", "needs --storage"),
        ("1 --packed fbgemm --storage int8", "--width"),
        ("1 --width 3", "--packed"),
        ("[[1,2]] --packed torch --storage int8", "u8"),
        ("1 --durable", "--name"),
        ("1 --replace", "--replace requires --name"),
        ("1 --name a --durable --no-durable", "excludes"),
        ("1 --name a --durable", "--state-dir"),
        ("@a", "not a buffer"),
    ],
)
def test_refused_uploads(cli, arguments, message):
    assert re.search(message, cli.error("upload " + arguments))


def test_durable_buffers_outlast_the_daemon(cli, serve, tmp_path):
    daemon = serve("--state-dir", tmp_path)
    cli.text("upload 1 --name kept --durable --and upload 1 --name dropped --durable")
    cli.text("upload 2,3 --name kept --replace")
    cli.text("upload 2 --name dropped --replace --no-durable")
    cli.text("append kept 4")
    cli.text("write kept 10 --add")
    assert listed(cli, "durable") == {"kept": True, "dropped": False}
    daemon.kill()
    serve("--state-dir", tmp_path)
    assert listed(cli, "durable") == {"kept": True}
    assert rows_of(cli, "kept") == [12, 3, 4]


def test_a_transaction_applies_all_of_its_steps_or_none(cli, serve):
    serve()
    made = cli.text("upload [[0,1]] --name a --storage int4 --and upload 2 --name b --and upload 3")
    unnamed = made.split()[2]
    assert made.split()[:2] == ["@a", "@b"]
    assert listed(cli, "storage") == {"a": "int4", "b": None, None: None}

    before = listed(cli, "id")
    steps = f"upload 5 --name a --replace --and delete {unnamed} --and"
    for last, message in [
        ("upload 6 --name b", "NAME_TAKEN"),
        ("upload absent.npy", "BAD_FILE"),
        ("delete absent", "BUFFER_NOT_FOUND"),
        ("delete a", "twice"),
        ("upload 6 --colour", "--colour"),
        ("append b 1", "joins only upload and delete"),
        ("", "subcommand is required"),
    ]:
        assert message in cli.error(f"{steps} {last}")
    assert listed(cli, "id") == before

    report = cli.json(steps, "delete", "b")
    assert [buffer["id"] for buffer in report["deleted"]] == [before[None], before["b"]]
    assert report["uploaded"] == cli.json("buffers")
    assert rows_of(cli, "a") == [5]


@GRPC_ONLY
def test_a_flag_in_any_step_wins_over_a_variable(cli, start_daemon):
    server = "--server " + start_daemon().address
    cli.text(f"upload 1 {server} --and upload 2")
    cli.text(f"upload 3 --and upload 4 {server}")
    assert len(cli.json("buffers " + server)) == 4


def test_writes(cli):
    cli.text("upload [[1,2],[3,4],[5,6]] --dtype f16 --name w")
    np.save("rows.npy", [[7.0, 8.0], [9.0, 10.0]])
    for command, expected in [
        ("w 0,0.5", [[0, 0.5], [3, 4], [5, 6]]),
        ("w[1:] rows.npy", [[0, 0.5], [7, 8], [9, 10]]),
        ("w[1:2] -1,-1 --add", [[0, 0.5], [6, 7], [9, 10]]),
        ("w rows.npy --indices 2,0", [[9, 10], [6, 7], [7, 8]]),
        ("w rows.npy --indices 1,1 --add", [[9, 10], [22, 25], [7, 8]]),
    ]:
        assert cli.text("write " + command) == ""
        assert rows_of(cli, "w") == expected

    for command, message in [
        ("w[2:] rows.npy", "INDEX_OUT_OF_RANGE"),
        ("w[0:3] rows.npy", "the range has 3 rows, but 2 are given"),
        ("w rows.npy --indices 0,3", "INDEX_OUT_OF_RANGE"),
        ("w[1:] 1,2 --indices 0", "whole buffer"),
        ("w 1,2,3", "SHAPE_MISMATCH"),
        ("w [[1,2],[3,1e9]]", "too large for f16"),
        ("w @w", "not a buffer"),
    ]:
        assert message in cli.error("write " + command)
    assert rows_of(cli, "w") == expected


def test_appends(cli):
    cli.text("upload [[1,2]] --dtype u8 --name log")
    assert cli.text("append @log [[3,4],[5,6]]") == "1\n"
    assert cli.run("append log -", input="7,8\n").stdout == "3\n"
    assert "outside the range of u8" in cli.error("append log 9,256")
    assert "SHAPE_MISMATCH" in cli.error("append log 1,2,3")
    report = cli.json("append log 9,10")
    assert (report["first_row"], report["buffer"]["shape"]) == (4, [5, 2])
    assert rows_of(cli, "log") == np.arange(1, 11).reshape(5, 2).tolist()


def test_large_files_change_a_buffer_whole_or_not_at_all(cli):
    values = np.arange(2_200_000)
    np.save("in.npy", values)
    np.save("bad.npy", np.append(values[1:].astype("u8"), np.uint64(2**63)))
    cli.text("upload [] --name large")
    cli.text("append large in.npy")
    for command in ("append", "write"):
        assert "outside the range of i64" in cli.error(command, "large", "bad.npy")
    cli.text("write large in.npy --add")
    cli.text("download large -o out.npy")
    assert_array_equal(np.load("out.npy"), 2 * values)


@GRPC_ONLY
def test_a_spread_upload_shows_where_it_is(cli, start_daemon):
    server = start_daemon("--memory-limit=4MiB", "--host-memory-limit=8MiB").address
    np.save("in.npy", np.ones(3 << 20, np.uint8))
    assert cli.json("upload in.npy --spread --server", server)["host_bytes"] == 1 << 20
    assert cli.json("devices --server", server)[0]["host_used_bytes"] == 2 << 20
    assert "host_limit_bytes" in cli.text("devices --server", server)
    assert "host_limit_bytes" not in cli.text("devices")
