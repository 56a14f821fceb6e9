"""Which versions go together: TOML tables, their loader, and the order of versions that are not PEP 440."""

from compat_matrix.loader import Matrix

__all__ = ["Matrix"]
