import re

import numpy as np
import pytest

SIX = "--values 1,2,3,4,5,6"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"{SIX} --offsets 0,2,2,6 --op sum", [3, 0, 18]),
        (f"{SIX} --ranges 4,0 6,5 --op sum", [11, 15]),
        (f"{SIX} --lengths [1,5] --op prod", [1, 720]),
        (f"{SIX} --fixed-length 3 --op mean", [2, 5]),
        (f"{SIX} --offsets 0 --op sum", []),
        (f"{SIX} --indices 5,5,0 --weights 1,0.5,2 --lengths 3 --op sum", [11]),
        (f"{SIX} --offsets 0,0,3 --op min --fill -7", [-7, 1]),
        (f"{SIX} --fixed-length 3 --op var --ddof 1", [1, 1]),
        ("--values 1,nan,2 --offsets 0,3 --op sum --skip-nan", [3]),
        ("--values -1,nan,-inf --offsets 0,1,2,3,3 --op min", [-1, "nan", "-inf", "inf"]),
        ("--values 18446744073709551615,1 --lengths 2 --op max", [2**64 - 1]),
        ("--values -9007199254740993,0 --lengths 2 --op sum", [-(2**53) - 1]),
        ("--values 1,1,1,1,1,1,1,1,1,1 --fixed-length 010 --op count", [10]),
        (f"{SIX} --indices 5,-1,0,-1 --padding-index -1 --lengths 3,1 --op count", [2, 0]),
        (f"{SIX} --indices [[0,1],[2,9]] --padding-index 9 --op mean", [1.5, 3]),
        (f"{SIX} --indices [[0,1],[2,3]] --weights [[1,2],[3,4]] --op sum", [5, 25]),
        ("--values 257.0 --lengths 1 --op sum --out-dtype bf16", [256]),
    ],
)
def test_results(cli, arguments, expected):
    assert cli.values("reduce " + arguments) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--offsets 0.0,6.0 --op sum", "OFFSET_TYPE_NOT_INTEGRAL: offsets"),
        ("--offsets 0,4,2 --op sum", r"OFFSETS_DECREASE: offsets\[2\]"),
        ("--offsets 0,7 --op sum", "OFFSET_OUT_OF_RANGE"),
        ("--offsets [] --op sum", "SHAPE_MISMATCH"),
        ("--offsets 0,x,6 --op sum", "item 1, 'x', is not a number"),
        ("--offsets 0,,6 --op sum", "item 1, '', is not a number"),
        ("--offsets @absent --op sum", "BUFFER_NOT_FOUND.*absent"),
        ("--indices 6 --lengths 1 --op sum", "INDEX_OUT_OF_RANGE"),
        ("--lengths 6 --op sum --device 77", "UNKNOWN_DEVICE"),
        ("--lengths 6 --op sum --device 4294967296", "--device"),
        ("--lengths 6 --op sum --fill 0.5", "UNSUPPORTED"),
        ("--lengths 6 --op sum --fill zero", "--fill"),
        ("--lengths 6 --op mode", "mode"),
        ("--lengths 6 --op sum --op sum", "twice"),
        ("--lengths 6 --op sum --op max --output out.npy", r"\.npz"),
        ("--lengths 6 --op sum --timeout 0", "--timeout"),
        ("--lengths 6 --offsets 0,6 --op sum", "Exactly 1"),
        ("--op sum", "Exactly 1"),
        ("--indices 0,1 --op sum", "MISSING_FIELD: give --offsets"),
        ("--indices [[0]] --lengths 1 --offsets 0,1 --op sum", "at most 1"),
        ("--lengths 6 --op sum --padding-index 0", "requires --indices"),
        ("--indices 0 --lengths 1 --op sum --padding-index 0,1", "only one"),
        ("--lengths 6 --op sum --out-dtype f16", "UNSUPPORTED"),
        ("--lengths 6 --op mean,count:out-dtype=f16", "UNSUPPORTED"),
        ("--lengths 6 --op mean:out-dtype=f64", "out-dtype 'f64' is not f16, bf16 or f32"),
        ("--lengths 6 --op sum --ttl 5", "--ttl requires --keep"),
    ],
)
def test_refusals(cli, arguments, message):
    assert re.search(message, cli.error(f"reduce {SIX} {arguments}"))


def test_text_has_a_line_for_each_segment(cli):
    np.save("rows.npy", np.float32([[0.1, 2], [3, 4]]))
    assert cli.text("reduce --values rows.npy --lengths 1,1 --op max") == "0.1 2\n3 4\n"
    both = cli.text("reduce --values rows.npy --lengths 2 --op min,argmax")
    assert both == "min\targmax\n0.1 2\t1 1\n"
    assert cli.values("reduce --values rows.npy --lengths 2 --op min") == [[0.1, 2]]


def test_a_list_of_weights_takes_the_type_that_the_values_need(cli):
    np.save("half.npy", np.float16([1, 2]))
    assert cli.values("reduce --values half.npy --weights 3,4 --lengths 2 --op sum") == [11]


def test_counts_stay_whole_beside_rounded_results(cli):
    results = cli.json(f"reduce {SIX} --lengths 6 --op mean,count --out-dtype f16")["results"]
    assert [result["type"] for result in results.values()] == ["f16", "i64"]


def test_an_operation_may_have_its_own_result_type(cli):
    words = "mean:out-dtype=bf16,var,std:out_dtype=f32,count"
    results = cli.json(f"reduce {SIX} --lengths 6 --op {words} --out-dtype f16")["results"]
    assert [result["type"] for result in results.values()] == ["bf16", "f16", "f32", "i64"]


def test_runs_on_the_device_that_is_named(cli, serve):
    serve("--devices", "2,5", backend="cpu")
    devices = {device["index"]: device for device in cli.json("devices")}
    assert sorted(devices) == [2, 5]
    for index, device in devices.items():
        report = cli.json(f"reduce {SIX} --lengths 6 --op sum --device", index)
        assert (report["device"], report["device_uuid"]) == (index, device["uuid"])
        assert device["uuid"] in cli.text("devices")


def test_each_operation_may_have_options_of_its_own(cli):
    words = ["quantile", "quantile:q=0.9:interpolation=higher", "nunique", "last:fill=7"]
    command = "reduce --values 3,1,4,1,5 --lengths 5,0 --q 0.625 --fill 0 --op"
    results = cli.json(command, ",".join(words))["results"]
    assert [results[word]["values"] for word in words] == [[3.5, 0], [5, 0], [4, 0], [5, 7]]


def test_a_softmax_has_a_result_for_each_item(cli):
    assert cli.values("reduce --values 2,9,2 --segment-ids 1,0,1 --op softmax") == [0.5, 1, 0.5]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("quantile", "needs q"),
        ("quantile:q=2", "outside [0, 1]"),
        ("quantile:q=high", "q 'high' is not a number"),
        ("quantile:p=1", "'p' is no option"),
        ("median --interpolation nearest", "linear, lower or higher"),
        ("median --q 0.9", "q goes only with quantile"),
        ("median:q=0.9", "q goes only with quantile"),
        ("sum:interpolation=lower", "interpolation goes only with median and quantile"),
    ],
)
def test_bad_options_of_an_operation(cli, words, message):
    assert message in cli.error(f"reduce --values 1,2 --lengths 2 --op {words}")
