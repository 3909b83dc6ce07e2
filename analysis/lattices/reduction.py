"""LLL reduction, through python-flint."""

from collections.abc import Sequence
from importlib.util import find_spec

from montleak.errors import SetupError


def require_flint(purpose: str) -> None:
    """Refuses to go on without python-flint. An attack calls this before it records any trace."""
    if find_spec("flint") is None:
        raise SetupError(f"{purpose} needs python-flint. Install it with: pip install 'montleak[lattices]'")


def reduced(rows: Sequence[Sequence[int]]) -> list[list[int]]:
    """An LLL-reduced basis of the lattice that the rows span. Short rows tend to come first.

    >>> reduced([[1, 0], [1001, 2]])
    [[1, 0], [0, 2]]
    """
    require_flint("Lattice reduction")
    from flint import fmpz_mat

    basis = fmpz_mat([list(row) for row in rows]).lll()
    return [[int(entry) for entry in row] for row in basis.tolist()]
