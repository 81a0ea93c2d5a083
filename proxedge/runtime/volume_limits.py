"""How large a volume may be, where it is held in memory."""

MOST_BYTES = 16 * 2**30


def bytes_needed(voxels: int, rays: int, runs: int) -> int:
    """For so many iterative runs, or with none for one pass over them."""
    if not runs:
        return 12 * voxels + 5 * rays
    return (56 + 12 * runs) * voxels + 44 * rays


def excess(needed: int) -> str:
    return (
        f"would take about {needed / 2**30:.0f} GiB of memory, over the limit of {MOST_BYTES >> 30}"
    )
