"""`python -m msbrnn_jax.train`, the same as `msbrnn train`."""

import sys

from msbrnn_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
