"""Whom each rank of a simulated job waits for. It imports nothing, so any release can use it."""

SHAPES = ("ring", "halo", "grid", "distinct", "tangle")
_SIDE = 100  # of the halo's grid, in two of its three dimensions


def communicators(shape, rank):
    """Besides the usual two, each as (name, id, size, rank, members)."""
    if shape == "tangle":  # no two ranks have the same, and none is a line of a grid
        return (("own", 3, 2, 1, f"{rank + 2},{rank}"),)
    if shape != "grid":
        return ()
    row, column = divmod(rank % 100, 10)
    across = f"{rank - column}-{rank - column + 9}"
    down = ",".join(str(rank + 10 * (other - row)) for other in range(10))
    return ("row", 3, 10, column, across), ("column", 4, 10, row, down)


def receives(shape, rank, size):
    """Each as (peer, tag, bytes). All the shapes are deadlocks."""
    if shape in ("ring", "grid", "tangle"):
        return [((rank + 1) % size, 7, 4)]
    if shape == "distinct":  # one cycle through all, for a size that has only the factors 2 and 5
        return [((21 * rank + 7) % size, rank, 4 * rank)]
    found, sides = [], (_SIDE, min(_SIDE, size // _SIDE), max(1, size // _SIDE**2))
    for axis, (stride, side) in enumerate(zip((1, _SIDE, _SIDE**2), sides)):
        place = rank // stride % side
        found += [(rank + ((place + way) % side - place) * stride, axis, 8000) for way in (-1, 1)]
    return found
