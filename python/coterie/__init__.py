"""Collective communication for threads and processes."""

from coterie._core import version as __version__

__all__ = ["__version__"]
