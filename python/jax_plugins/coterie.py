"""Puts Coterie behind JAX's CPU backend, if COTERIE_JAX is 1.

JAX only logs an ImportError, or any error from initialize(), and then carries on with Gloo. So the work is
done on import, and fails with RuntimeError.
"""

import os

_wanted = os.environ.get("COTERIE_JAX") or "0"
if _wanted not in ("0", "1"):
    raise RuntimeError(f"COTERIE_JAX is {_wanted!r}, but must be 0 or 1")
if _wanted == "1":
    try:
        from coterie.jax._backend import install

        install()
    except Exception as cause:
        raise RuntimeError(
            f"COTERIE_JAX is 1, but Coterie cannot serve this JAX: {cause}. COTERIE_JAX=0 runs without it"
        ) from cause


def initialize() -> None:
    """JAX calls this in every plugin."""
