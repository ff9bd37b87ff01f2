"""Prints PyTorch's rows of the daemon benchmark's table: the same pooling, in this process."""

import argparse
import itertools
import statistics
import time

import torch

WIDTH = 128
BAGS = 512
BAG_SIZE = 64


def time_pooling(device: str, table_mib: int, seconds: float) -> list[float]:
    """Times calls whose indices start, and whose results end, in host memory, as a client's do."""
    rows = (table_mib << 20) // (4 * WIDTH)
    table = torch.ones(rows, WIDTH, device=device)
    batches = itertools.cycle([torch.randint(rows, (BAGS, BAG_SIZE)) for _ in range(64)])

    def pool() -> float:
        ids = next(batches)
        start = time.perf_counter()
        torch.nn.functional.embedding_bag(ids.to(device), table, mode="sum").cpu()
        return time.perf_counter() - start

    for _ in range(10):
        pool()
    times = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append(pool())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-mib", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=1)
    flags = parser.parse_args()
    places = {"cpu": f"the CPU, {torch.get_num_threads()} threads"}
    if torch.cuda.is_available():
        places["cuda"] = "the GPU, with the copies in and out"
    for device, place in places.items():
        times = time_pooling(device, flags.table_mib, flags.seconds)
        figures = f"{statistics.median(times) * 1e6:.0f} µs, {len(times) / sum(times):.0f} calls/s"
        print(f"| The same in one PyTorch process, on {place} | | {figures} | |")


if __name__ == "__main__":
    main()
