"""Buffers of int8 and int4 rows. test_pytorch.py has rows that PyTorch packed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from segreduce import Quantized
from tests.python.support import refused

ROWS = np.random.default_rng(0).standard_normal((700, 75))  # No message holds whole rows exactly.


def assert_within_half_a_step(found, rows, storage):
    step = np.ptp(rows, axis=1, keepdims=True) / {"int8": 255, "int4": 15}[storage]
    assert found.dtype == np.float32
    assert (np.abs(found - rows) <= 0.501 * step).all()


def pack(layout, bits, width, rows=3000):
    """Packed rows, and the values that they stand for."""
    rng = np.random.default_rng(1)
    codes = rng.integers(2**bits, size=(rows, width + width % 2), dtype=np.uint8)
    kind = "<f4" if (layout, bits) == ("torch", 8) else "<f2"
    pairs = (rng.integers(-99, 99, (rows, 2)) / 16).astype(kind)
    values = np.float32(codes[:, :width]) * pairs[:, :1] + pairs[:, 1:]
    codes = codes[:, :width] if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    if layout == "torch":
        return Quantized.from_torch(np.hstack([codes, pairs.view(np.uint8)]), bits), values
    packed = np.hstack([pairs.view(np.uint8), codes, np.full((rows, 5), 255, np.uint8)])
    return Quantized.from_fbgemm(packed, bits, width), values


@pytest.mark.parametrize("storage", ["int8", "int4"])
def test_uploads_writes_and_appends_are_cut_at_rows(small_client, storage):
    with small_client.upload(ROWS, "quantised", storage=storage) as table:
        assert (table.storage, table.element_type, table.shape) == (storage, "f32", ROWS.shape)
        assert small_client.buffer("quantised").storage == storage
        assert_within_half_a_step(table.read(), ROWS, storage)
        table[1:].write(ROWS[:-1] * 2)
        table.write(ROWS[:1], indices=[0])
        table.append(ROWS)
        assert_within_half_a_step(table.read(), np.vstack([ROWS[:1], ROWS[:-1] * 2, ROWS]), storage)
    assert small_client.upload(ROWS[:1]).storage is None


@pytest.mark.parametrize(
    ("layout", "bits", "width"),
    [("torch", 8, 33), ("torch", 4, 34), ("fbgemm", 8, 33), ("fbgemm", 4, 33)],
)
def test_packed_rows_keep_their_values(small_client, layout, bits, width):
    packed, values = pack(layout, bits, width)
    with small_client.upload(packed) as table:
        assert (table.storage, table.shape) == (f"int{bits}", packed.shape)
        assert_array_equal(table.read(), values, strict=True)
        few, new_values = pack(layout, bits, width, rows=2)
        table.write(few, at=7)
        assert_array_equal(table[6:9].read(), [values[6], *new_values])


def test_plain_storage_is_the_default_by_its_name(client):
    with client.upload(np.int8([1, 2]), storage="plain") as buffer:
        assert buffer.storage is None
        assert_array_equal(buffer.read(), np.int8([1, 2]), strict=True)


def test_a_refused_write_changes_nothing(small_client):
    bad = ROWS.copy()
    bad[-1, 3] = np.inf
    with refused("UNSUPPORTED", "array[699][3] is inf"):
        small_client.upload(bad, storage="int8")
    with small_client.upload(np.zeros_like(ROWS), storage="int8") as table:
        with refused("UNSUPPORTED", "rows[699][3] is inf"):
            table.write(bad)
        with refused("UNSUPPORTED", "cannot add"):
            table.write(ROWS, mode="add")
        with refused("UNSUPPORTED", "rows is int4"):
            table.write(pack("fbgemm", 4, 75, rows=1)[0])
        assert not table.read().any()


def test_bad_arguments(small_client):
    with refused("UNSUPPORTED", "storage must be"):
        small_client.upload(ROWS, storage="int2")
    for storage in ("int4", "plain"):
        with refused("UNSUPPORTED", "int8 already"):
            small_client.upload(pack("torch", 8, 2)[0], storage=storage)
    with refused("LIMIT_EXCEEDED", "whole rows"):
        small_client.upload(np.zeros((1, 20_000)), storage="int8")
    with refused("UNSUPPORTED", "bits"):
        Quantized.from_torch(np.zeros((1, 9), np.uint8), 2)
    with refused("UNSUPPORTED", "u8"):
        Quantized.from_torch(np.zeros((1, 9)), 8)
    with refused("SHAPE_MISMATCH", "none for codes"):
        Quantized.from_torch(np.zeros((1, 8), np.uint8), 8)
    with refused("SHAPE_MISMATCH", "width cannot be 25"):
        Quantized.from_fbgemm(np.zeros((1, 16), np.uint8), 4, 25)
    with refused("UNSUPPORTED", "scales[0] is nan"):
        Quantized.from_fbgemm(np.full((1, 16), 255, np.uint8), 4, 24)
