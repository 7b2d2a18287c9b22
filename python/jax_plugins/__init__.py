"""JAX's namespace of plugins, which stays open to other packages.

`import jax` imports this package, but the plugins in it only once a backend is needed. That is too late to
tell jax.distributed.initialize() about `coterie run`, so it is done here.
"""

import os
import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)

if os.environ.get("COTERIE_RANK"):
    from coterie.jax._launcher import announce_launcher

    try:
        announce_launcher()
    except RuntimeError:  # a JAX that we cannot serve must still run without us
        if os.environ.get("COTERIE_JAX") == "1":
            raise
