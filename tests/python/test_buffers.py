"""Uploading, reading, writing and naming buffers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import segreduce
from segreduce._array import HostArray, for_caller
from tests.e2e.daemon import wait_until
from tests.python.support import refused

TABLE = np.arange(20, dtype=np.float32).reshape(10, 2)


def test_a_buffer_describes_itself_and_ends_with_its_block(client, address):
    with client.upload(TABLE, name="items", ttl=math.inf) as table:
        assert (table.shape, table.dtype, table.server) == ((10, 2), np.float32, address)
        assert set(table.devices) & {device.index for device in client.devices()}
        assert repr(table[2:5]) == (
            f"<segreduce.Buffer 'items'[2:5] f32[3, 2], 24 bytes, on {address}>"
        )
        assert table.id in [buffer.id for buffer in client.buffers()]
        with table[:1]:
            pass
        assert_array_equal(client.buffer("items").read(), TABLE)
    for use in (table.read, table.delete, lambda: client.buffer("items")):
        with refused("BUFFER_NOT_FOUND"):
            use()


def test_ranges_of_rows_slice_as_in_python(client):
    with client.upload(TABLE) as table:
        for rows in (slice(2, 5), slice(-3, None), slice(None, 99), slice(5, 2)):
            assert_array_equal(table[rows].read(), TABLE[rows])
            assert_array_equal(table[1:][rows].read(), TABLE[1:][rows])
        assert client.reduce(table[8:], "sum", fixed_length=2).tolist() == [[34, 36]]
        for index in (3, slice(0, 4, 2), [1, 2]):
            with refused("UNSUPPORTED", "range of rows"):
                table[index]
        with refused("UNSUPPORTED", "cannot be deleted"):
            table[:2].delete()


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 3), np.int8),
        np.arange(300_000, dtype=">i4")[::-3],
        np.arange(90_000.0).reshape(30, 100, 30).transpose(1, 0, 2),
        np.asfortranarray(np.arange(200_000, dtype=np.float32).reshape(2, -1)),
    ],
    ids=["empty", "strided", "rank-3", "rows-wider-than-a-message"],
)
def test_what_goes_up_in_pieces_comes_down_the_same(small_client, array):
    with small_client.upload(array) as buffer:
        assert_array_equal(buffer.read(), array)


def test_progress(client, capsys):
    array = np.random.default_rng(3).integers(2**60, size=5 << 20)
    seen = []
    with client.upload(array, progress=lambda *figures: seen.append(figures)) as buffer:
        assert_array_equal(buffer.read(progress=True), array)
    assert len(seen) > 1 and seen == sorted(seen)
    assert seen[-1] == (array.nbytes, array.nbytes)
    assert "download: 100%" in capsys.readouterr().err


def test_an_interrupted_upload_leaves_nothing(small_client):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_client.upload(np.zeros(1 << 20), name="half", progress=interrupt)
    assert small_client.buffers() == []
    wait_until(lambda: all(device.used_bytes == 0 for device in small_client.devices()))


@pytest.mark.parametrize("shape", [(6,), (6, 2), (40_000, 3), (6, 20_000)])
def test_writes_match_assignment(small_client, shape):
    rng = np.random.default_rng(4)
    model = np.zeros(shape, np.float32)
    rows = rng.random((shape[0] - 2, *shape[1:]))
    indices = rng.integers(len(rows), size=len(rows))
    with small_client.upload(model) as buffer:
        buffer.write(rows, at=2)
        model[2:] = rows
        buffer[1:].write(rows, indices=indices)
        for index, row in zip(indices, rows, strict=True):
            model[1 + index] = row
        assert_array_equal(buffer.read(), model)


@pytest.mark.parametrize(
    ("rows", "where", "reason"),
    [
        (np.ones(90_000, np.int8), {"at": 20_000}, "INDEX_OUT_OF_RANGE"),
        (np.ones(90_000, np.int8), {"indices": [*range(89_999), -1]}, "INDEX_OUT_OF_RANGE"),
        ([1], {"at": -1}, "INDEX_OUT_OF_RANGE"),
        ([1], {"indices": [0, 1]}, "SHAPE_MISMATCH"),
        ([[1, 1]], {}, "SHAPE_MISMATCH"),
        ([1, 128], {}, "UNSUPPORTED"),
        ([1.5], {}, "UNSUPPORTED"),
    ],
)
def test_a_refused_write_changes_nothing(small_client, rows, where, reason):
    with small_client.upload(np.zeros(100_000, np.int8)) as buffer:
        with refused(reason):
            buffer.write(rows, **where)
        assert not buffer.read().any()


# Results of these sizes come back in three different ways.
@pytest.mark.parametrize("bags", [2, 10_000, 400_000])
@pytest.mark.parametrize("keep", [False, True])
def test_a_bad_resident_index_is_named_until_it_is_mended(client, bags, keep):
    ids = np.full(2 * bags, 3, np.int32)
    ids[-2] = len(TABLE)
    with client.upload(TABLE) as table, client.upload(ids) as indices:
        for _ in range(2):
            with pytest.raises(segreduce.Error, match=rf"indices\[{len(ids) - 2}\] is 10"):
                client.reduce(table, "sum", indices=indices, fixed_length=2, keep=keep)
        indices.write([3], at=len(ids) - 2)
        sums = client.reduce(table, "sum", indices=indices, fixed_length=2)
        assert_array_equal(sums, np.tile(2 * TABLE[3], (bags, 1)))


def test_bf16_rounds_to_nearest_even_and_comes_back_as_f32():
    exact = np.array([1 + 2**-8, 1 + 3 * 2**-8, -np.inf, np.nan])
    bits = HostArray(exact, "f64").cast("bf16", "rows").data
    assert_array_equal(for_caller(bits, "bf16"), [1, 1 + 2**-6, -np.inf, np.nan])


def test_a_name_is_replaced_only_on_request(client):
    first = client.upload([1], name="été/v 1")
    reader = client.buffer("été/v 1")
    with refused("NAME_TAKEN"):
        client.upload([2], name="été/v 1")
    with client.upload([3, 4], name="été/v 1", replace=True):
        assert reader.read().tolist() == [3, 4]
        assert client.reduce(reader, "sum", fixed_length=2) == 7
        with refused("BUFFER_NOT_FOUND"):
            first.read()


def test_a_buffer_expires(client):
    kept = client.reduce([1], "sum", fixed_length=1, keep=True, ttl=0.1)
    wait_until(lambda: kept.id not in [buffer.id for buffer in client.buffers()])
    for ttl in (0, -1, math.nan, "1"):
        with refused("INVALID_ARGUMENT", "ttl"):
            client.upload([1], ttl=ttl)


def test_ttl_without_keep_and_replace_without_a_name_do_nothing(client):
    """Release 0.1.0 took both."""
    assert client.reduce([1, 2], "sum", fixed_length=2, ttl=5).tolist() == [3]
    with client.upload([1]) as first, client.upload([2], replace=True) as second:
        assert (first.read().tolist(), second.read().tolist()) == ([1], [2])


def test_a_list_of_more_than_one_page(start_daemon):
    with segreduce.Client(start_daemon().address) as client:
        ids = {client.upload([]).id for _ in range(1001)}
        assert {buffer.id for buffer in client.buffers()} == ids
