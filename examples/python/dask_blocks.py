"""Maps a packed layer and a batched decomposition over the blocks of a large array, on a Dask cluster.

Each row becomes an 8×8 matrix, and then its singular values. Neither step's bits depend on the size of a
block or on a worker's threads, so the cluster's result equals that of one process.
"""

import argparse
import sys
from typing import Any

import dask.array as da
import numpy as np
import oarlock
from distributed import Client, LocalCluster
from numpy.typing import NDArray

INPUTS, ORDER = 256, 8


def spectra(block: NDArray[Any], weight: oarlock.PackedWeight, threads: int) -> NDArray[Any]:
    with oarlock.use(threads=threads):
        return oarlock.linalg.svdvals(
            oarlock.linear(block, weight, activation="tanh").reshape(-1, ORDER, ORDER)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", help="the address of a cluster; default: two workers on this machine")
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()

    weight = oarlock.pack(np.random.default_rng(1).standard_normal((ORDER**2, INPUTS)) / 16, "int8")
    rows = da.random.default_rng(2).standard_normal(
        (arguments.rows, INPUTS), chunks=(30_001, -1), dtype=np.float32
    )

    cluster = arguments.scheduler or LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with Client(cluster) as client:
        # The weight is pickled once for each worker. Dask has the cores, so a block gets one thread.
        shared = client.scatter(weight, broadcast=True)
        blocks = rows.map_blocks(
            spectra, shared, 1, chunks=(rows.chunks[0], ORDER), meta=np.empty((0, 0), np.float32)
        )
        result = blocks.compute()

    alone = spectra(rows.compute(scheduler="synchronous"), weight, threads=0)
    if result.tobytes() != alone.tobytes():
        sys.exit("The cluster's result differs from that of one process.")
    print(f"{len(result):,} rows in {blocks.numblocks[0]} blocks have the same bits as in one process.")


if __name__ == "__main__":
    main()
