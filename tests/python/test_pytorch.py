"""Results agree with PyTorch's wherever the two contracts do, as docs/contract.md maps them."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
PLACE = "cuda" if torch.cuda.is_available() else "cpu"


def draw_lengths(rng):
    """Empty, short and long segments, the first and the last of them empty."""
    lengths = np.minimum(rng.pareto(0.8, size=400), 5000).astype(np.int64)
    return np.concatenate([[0], lengths, [0]])


def theirs(array):
    return torch.from_numpy(array).to(PLACE)


def assert_agree(ours, expected):
    tolerance = 1e-4 if ours.dtype == np.float32 else 1e-11
    np.testing.assert_allclose(ours, expected.cpu().numpy(), rtol=tolerance, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", [(), (3,), (16,), (100,)])
@pytest.mark.parametrize("form", ["lengths", "offsets"])
def test_segment_reduce(client, dtype, row, form):
    rng = np.random.default_rng(1)
    lengths = draw_lengths(rng)
    segments = lengths if form == "lengths" else np.cumsum([0, *lengths])
    # Near 1, so that long products neither overflow nor vanish.
    values = rng.uniform(0.99, 1.01, size=(lengths.sum(), *row)).astype(dtype)
    values.flat[rng.integers(values.size, size=5)] = np.nan
    results = client.reduce(values, ["sum", "prod", "mean", "min", "max"], **{form: segments})
    for op, result in results.items():
        assert_agree(result, torch.segment_reduce(theirs(values), op, **{form: theirs(segments)}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 7, 32, 128])
@pytest.mark.parametrize(
    ("op", "weighted"), [("sum", False), ("sum", True), ("mean", False), ("max", False)]
)
def test_embedding_bag(client, dtype, width, op, weighted):
    rng = np.random.default_rng(2)
    offsets = np.cumsum([0, *draw_lengths(rng)])
    table = rng.random((1000, width), dtype)
    ids = rng.integers(len(table), size=offsets[-1])
    weights = rng.random(len(ids), dtype) if weighted else None
    expected = torch.nn.functional.embedding_bag(
        theirs(ids),
        theirs(table),
        theirs(offsets),
        mode=op,
        per_sample_weights=theirs(weights) if weighted else None,
        include_last_offset=True,
    )
    with client.upload(table) as resident:
        ours = client.reduce(resident, op, indices=ids, offsets=offsets, weights=weights, fill=0)
    assert_agree(ours, expected)
