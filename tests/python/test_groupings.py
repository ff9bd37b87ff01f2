"""Segment ids in any order, and groupings."""

import asyncio
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import segreduce
from segreduce._labels import keys_by_labels
from tests.python.support import refused

WORDS = ["pear", None, "Zebra", "\U0001f350", "pear", "\uff21", "", None, "Zebra"]
BY_CODE_POINT = ["", "Zebra", "pear", "\uff21", "\U0001f350"]


def bit_sums(client, by, items):
    """Each group's items, as the bits of a number."""
    return client.reduce(2 ** np.arange(items), "sum", by=by).tolist()


def test_unsorted_ids_give_what_add_at_gives(small_client):
    rng = np.random.default_rng(1)
    ids, values = rng.integers(9000, size=50_000), rng.integers(99, size=(50_000, 2))
    expected = np.zeros((ids.max() + 1, 2), np.int64)
    np.add.at(expected, ids, values)
    assert_array_equal(small_client.reduce(values, "sum", segment_ids=ids), expected)
    with small_client.upload(ids) as resident:
        assert_array_equal(small_client.reduce(values, "sum", segment_ids=resident), expected)
        many = small_client.reduce_many([segreduce.Call(values, "sum", segment_ids=resident)])
        assert_array_equal(many[0], expected)


def test_resident_ids_are_counted_anew_for_each_call(client):
    with client.upload(np.uint8([1, 0]), "ids") as ids:
        followed = client.buffer("ids")
        assert client.reduce(np.array([1, 2]), "sum", segment_ids=followed).tolist() == [2, 1]
        ids.append([3])
        assert client.reduce(np.array([1, 2, 4]), "sum", segment_ids=followed).tolist() == [
            2,
            1,
            0,
            4,
        ]
        assert client.reduce([], "sum", segment_ids=ids[:0]).shape == (0,)
        with refused("OFFSET_OUT_OF_RANGE", "segment_ids[2] is 3, outside [0, 2)"):
            client.reduce([1, 2, 4], "sum", segment_ids=ids, num_segments=2)
    with client.upload([0.0]) as floats, refused("OFFSET_TYPE_NOT_INTEGRAL", "segment_ids"):
        client.reduce([1], "sum", segment_ids=floats)


def test_sorted_ids_give_the_bits_of_lengths(client):
    rng = np.random.default_rng(2)
    ids, values = np.sort(rng.integers(50, size=9000)), rng.standard_normal(9000, np.float32)
    by_lengths = client.reduce(values, "sum", lengths=np.bincount(ids))
    assert client.reduce(values, "sum", segment_ids=ids).tobytes() == by_lengths.tobytes()


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "i8", "u8"])
def test_integer_keys_keep_their_type(client, dtype):
    limits = np.iinfo(dtype)
    keys = np.array([limits.max, 5, limits.min, 5], dtype)
    with client.upload(keys) as resident:
        for source in (keys, resident, [keys]):
            with client.group(source) as by:
                found = by.keys[0] if isinstance(source, list) else by.keys
                assert found.dtype == np.dtype(dtype).newbyteorder("=")
                assert found.tolist() == [limits.min, 5, limits.max]
                assert (by.sizes.tolist(), bit_sums(client, by, 4)) == ([1, 2, 1], [4, 10, 1])


@pytest.mark.parametrize(
    "make",
    [
        list,
        lambda words: np.array(words, object),
        lambda words: np.ma.array([w or "" for w in words], mask=[w is None for w in words]),
        pd.Series,
        pd.Index,
        lambda words: pd.Series(words, dtype=object),
        lambda words: pd.array(words, "string"),
        lambda words: pd.Series(words, dtype=pd.ArrowDtype(pa.string())),
        pa.array,
        lambda words: pa.chunked_array([words[:3], words[3:]], pa.large_string()),
        pl.Series,
        lambda words: pl.Series(words, dtype=pl.Categorical),
    ],
)
def test_strings_go_by_code_point_and_nulls_are_left_out(client, make):
    with client.group(make(WORDS)) as by:
        assert by.keys.tolist() == BY_CODE_POINT
        assert bit_sums(client, by, 9) == [64, 260, 17, 32, 8]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["low", "high", None, "low"], ["none", "low", "high"]),
        pd.Series(pd.Categorical(["low", "high", None, "low"], ["none", "low", "high"])),
        pa.DictionaryArray.from_arrays(pa.array([1, 2, None, 1], "int8"), ["none", "low", "high"]),
        pl.Series(["low", "high", None, "low"], dtype=pl.Enum(["none", "low", "high"])),
    ],
)
def test_categoricals_go_in_their_own_order(client, column):
    with client.group(column) as by:
        assert (by.keys.tolist(), bit_sums(client, by, 4)) == (["low", "high"], [9, 2])


DAYS = np.array(["2026-03-02", "NaT", "1969-12-31", "2026-03-02"], "M8[D]")
MOMENTS = DAYS.astype("M8[us]")
MONTHS = pd.PeriodIndex(MOMENTS, freq="M").to_timestamp().to_numpy()  # Their first moments.


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        (DAYS, DAYS[[2, 0]]),
        (DAYS.tolist(), DAYS[[2, 0]]),
        (pa.array(DAYS), DAYS[[2, 0]]),
        (pl.Series(DAYS), DAYS[[2, 0]]),
        (pd.Series(MOMENTS), MOMENTS[[2, 0]]),
        (pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), MOMENTS[[2, 0]]),
        (pd.Series(MOMENTS).dt.to_period("M"), MONTHS[[2, 0]]),
        (pd.PeriodIndex(MOMENTS, freq="M"), MONTHS[[2, 0]]),
        (MOMENTS - MOMENTS[0], (MOMENTS - MOMENTS[0])[[2, 0]]),
        (np.array([0.5, np.nan, -1, 0.5]), np.array([-1, 0.5])),
        (pd.array([7, None, -1, 7], "Int16"), np.int16([-1, 7])),
        ([7, None, -1, 7], np.array([-1, 7])),
        (pa.array([True, None, False, True]), np.array([False, True])),
        ([b"\xff", None, b"a\0", b"\xff"], np.array([b"a\0", b"\xff"], object)),
        (pd.cut([9, np.nan, 1, 8], [0, 5, 10]), np.array(["(0, 5]", "(5, 10]"], object)),
    ],
)
def test_other_keys_reach_another_client_as_they_were(client, address, column, keys):
    with client.group(column, "kinds") as made, segreduce.Client(address) as other:
        for by in (made, other.grouping("kinds")):
            assert_array_equal(by.keys, keys, strict=True)
            assert bit_sums(other, by, 4) == [4, 9]


def test_several_columns_give_what_pandas_gives(small_client):
    rng = np.random.default_rng(3)
    count = 40_000
    frame = pd.DataFrame(
        {
            "city": pd.Series(rng.choice(["Oslo", "Lima", "Pune"], count)).where(
                rng.random(count) < 0.9
            ),
            "shop": rng.integers(-3000, 3000, count),
            "card": rng.integers(4, size=count) * 2**60,
            "spent": pd.Series(rng.integers(99, size=count), dtype="Int32").where(
                rng.random(count) < 0.9
            ),
        }
    )
    names = ["city", "shop", "card"]
    expected = frame.groupby(names).spent.agg(["sum", "mean", "count", "size"])
    for keys in (frame[names], [frame[name] for name in names], pl.from_pandas(frame[names])):
        with small_client.group(keys) as by:
            assert list(zip(*by.keys, strict=True)) == expected.index.tolist()
            assert_array_equal(by.sizes, expected["size"])
            for name, result in small_client.reduce(
                frame.spent, ["sum", "mean", "count"], by=by
            ).items():
                assert_allclose(result, expected[name].to_numpy(float, na_value=np.nan))


def test_more_combinations_than_an_integer_holds(client):
    rows = np.random.default_rng(4).integers(2**40, size=(200, 10))
    rows[150:] = rows[:50]
    distinct, sizes = np.unique(rows, axis=0, return_counts=True)
    with client.group(list(rows.T)) as by:
        assert_array_equal(np.stack(by.keys, axis=1), distinct)
        assert_array_equal(by.sizes, sizes)


@pytest.mark.parametrize("keys", [[], [None, None], np.empty(0, "U1"), [[None], [1]]])
def test_no_key_makes_no_group(client, keys):
    items = len(keys[0]) if len(keys) and isinstance(keys[0], list) else len(keys)
    with client.group(keys) as by:
        assert len(by) == 0
        assert client.reduce(np.ones(items), "sum", by=by).shape == (0,)


@pytest.mark.parametrize(
    ("keys", "reason", "words"),
    [
        (["a", 1], "UNSUPPORTED", "keys has int and str"),
        ([datetime.time(1)], "UNSUPPORTED", "keys has time"),
        ([("a", 1), ("b", 2)], "UNSUPPORTED", "keys[0] is a tuple"),
        ([[1, 2], [1]], "SHAPE_MISMATCH", "columns of 1 and of 2 items"),
        ([[1], [{}]], "SHAPE_MISMATCH", "keys[1]"),
        ([2**53 + 1, 0.5], "UNSUPPORTED", "f64 would round"),
        (np.ones((2, 2), int), "SHAPE_MISMATCH", "one dimension"),
        (np.ones(2, complex), "UNSUPPORTED", "complex"),
        (pd.DataFrame(), "SHAPE_MISMATCH", "no columns"),
        ("city", "SHAPE_MISMATCH", "keys must be an array"),
    ],
)
def test_bad_keys(client, keys, reason, words):
    with refused(reason, words):
        client.group(keys)
    assert client.buffers() == []


def test_a_grouping_is_an_entry_in_the_catalog(client):
    first = client.group(["b", "a"], "cities", ttl=100)
    found = client.grouping("cities")
    assert (found.id, found.name) == (first.id, "cities")
    assert "2 items in 2 groups" in repr(found)
    (listed,) = client.buffers()
    with refused("READ_ONLY"):
        listed.write([0])
    with refused("UNSUPPORTED", "values is a grouping"):
        client.reduce(found, "sum", fixed_length=1)
    with refused("UNSUPPORTED", "is a grouping, not an array"):
        client.lookup([listed], [0], lengths=[1])
    with refused("SHAPE_MISMATCH", "the grouping is of 2 items, but there are 3"):
        client.reduce([1, 2, 3], "sum", by=found)
    with refused("NAME_TAKEN"):
        client.group([1, 1], "cities")
    assert bit_sums(client, pickle.loads(pickle.dumps(found)), 2) == [2, 1]

    # Its keys would not be those of the replacement's results.
    second = client.group([1, 1], "cities", replace=True)
    with refused("BUFFER_NOT_FOUND"):
        client.reduce([1, 2], "sum", by=found)
    second.delete()
    assert client.buffers() == []


def test_where_leaves_items_out(client):
    with client.group([7, 3, 7, 5], where=[True, True, False, False]) as by:
        assert (by.keys.tolist(), bit_sums(client, by, 4)) == ([3, 7], [2, 1])
    with client.group(["b", None, "a", "c"], where=pd.array([True, True, True, None])) as by:
        assert (by.keys.tolist(), bit_sums(client, by, 4)) == (["a", "b"], [4, 1])
    with client.upload([7, 3]) as keys, client.upload([False, True], "mask") as mask:
        for given in (keys, [7, 3]):
            with client.group(given, where=client.buffer("mask")) as by:
                assert by.keys.tolist() == [3]
        with refused("UNSUPPORTED", "keys has nulls, so where cannot be a buffer"):
            client.group(["a", None], where=mask)
    for keys in ([1, 2], ["a", None]):
        with refused("SHAPE_MISMATCH", "where"):
            client.group(keys, where=[True])
    with refused("UNSUPPORTED", "where must have bools"):
        client.group([1, 2], where=[1.0, 0.0])


def test_only_a_grouping_groups(client):
    with refused("UNSUPPORTED", "by is a list; pass client.group(keys)"):
        client.reduce([1], "sum", by=["a"])
    with client.upload([1], "plain") as buffer:
        with refused("UNSUPPORTED", "by is a Buffer"):
            client.reduce([1], "sum", by=buffer)
        with refused("UNSUPPORTED", "'plain' is an array"):
            client.grouping("plain")


def test_a_grouping_is_made_beside_its_keys(start_daemon):
    addresses = [start_daemon().address for _ in range(2)]
    with segreduce.Client(addresses) as client:
        here, there = (client.upload([3, 3], server=address) for address in addresses)
        assert client.group(there, "g").server == addresses[1]
        with refused("BUFFERS_APART"):
            client.group(there, server=addresses[0])
        mask = client.upload([True, False], server=addresses[1])
        assert client.group([3, 3], where=mask).server == addresses[1]
        with refused("BUFFERS_APART"):
            client.group(here, where=mask)
        with refused("NAME_TAKEN"):
            client.group(here, "g")
        client.group(here, "g", replace=True)
        assert [b.server for b in client.buffers() if b.name == "g"] == addresses[:1]


@pytest.mark.parametrize("labels", [b"\xff", b"\x10\x00", b"\x0a\x00", b"\x0a\x04\x22\x00\x30\x01"])
def test_labels_that_make_no_sense_are_an_error(labels):
    with refused("UNSUPPORTED"):
        keys_by_labels(np.array([1]), labels)


def test_the_async_client_groups(address):
    async def main():
        async with segreduce.AsyncClient(address) as client:
            async with await client.group(["b", "a", "b"], where=[True, False, True]) as by:
                assert by.keys.tolist() == ["b"]
            async with await client.group(["b", "a", "b"], "async"):
                by = await client.grouping("async")
                assert by.keys.tolist() == ["a", "b"]
                assert (await client.reduce([1, 2, 4], "sum", by=by)).tolist() == [2, 5]
            assert await client.buffers() == []

    asyncio.run(main())
