"""Two hops of neighbour averaging on a graph. The graph and the first hop stay on the daemon."""

import sys

import numpy as np

import segreduce

rng = np.random.default_rng(0)
features = rng.standard_normal((10_000, 16), dtype=np.float32)
degrees = rng.zipf(2, size=len(features)).clip(max=2_000)  # A few hubs, and many leaves.
# In CSR form: node v's neighbours are columns[row_starts[v]:row_starts[v + 1]].
row_starts = np.concatenate([[0], degrees.cumsum()])
columns = rng.integers(len(features), size=row_starts[-1])

address = sys.argv[1] if len(sys.argv) > 1 else "localhost:50051"
with (
    segreduce.Client(address) as client,
    client.upload(row_starts) as offsets,
    client.upload(columns) as neighbours,
    client.reduce(features, "mean", indices=neighbours, offsets=offsets, keep=True) as one_hop,
):
    two_hops = client.reduce(one_hop, "mean", indices=neighbours, offsets=offsets)

adjacent = np.split(columns, row_starts[1:-1])
expected = np.mean([features[adjacent[node]].mean(axis=0) for node in adjacent[0]], axis=0)
np.testing.assert_allclose(two_hops[0], expected, atol=1e-5)
print(f"aggregated {len(columns)} edges twice into {two_hops.shape}")
