"""`python -m msbrnn_jax`, the same as `msbrnn`."""

import sys

from msbrnn_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
