"""Embedding pooling: the table stays on the daemon, and each call carries only ids."""

import sys

import numpy as np

import segreduce

rng = np.random.default_rng(0)
embeddings = rng.standard_normal((100_000, 64), dtype=np.float32)
lengths = rng.integers(1, 50, size=256)  # How many items each user has seen.
ids = rng.integers(len(embeddings), size=lengths.sum())

address = sys.argv[1] if len(sys.argv) > 1 else "localhost:50051"
with segreduce.Client(address) as client, client.upload(embeddings) as table:
    users = client.reduce(table, "mean", indices=ids, lengths=lengths)

np.testing.assert_allclose(users[0], embeddings[ids[: lengths[0]]].mean(axis=0), atol=1e-5)
print(f"pooled {len(ids)} rows into {users.shape}")
