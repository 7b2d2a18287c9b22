"""JAX's CPU collectives on Coterie. Programs need not import this: COTERIE_JAX=1 turns it on."""

from coterie.jax._handlers import counts as collective_counts

__all__ = ["collective_counts"]
