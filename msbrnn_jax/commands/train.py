"""`msbrnn train`."""

import math
import os
from collections.abc import Sequence

from msbrnn_jax.config import Config
from msbrnn_jax.formats.settings import parse_config
from msbrnn_jax.threads import CORES


def cpu_devices(config: Config) -> int:
    """XLA spreads the small backbone poorly over cores, so each core gets windows of its own."""
    if config.model.backbone != "small":
        return 1
    common = math.gcd(config.streams.batch, config.temporal.batch)
    return max(count for count in range(1, CORES + 1) if common % count == 0)


def run(arguments: Sequence[str]) -> None:
    config = parse_config(arguments)
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cpu_devices(config)))
    # JAX loads only now, so that --help and a mistyped setting answer at once.
    from msbrnn_jax.report.text import table
    from msbrnn_jax.stages import train_detector

    print(table("split", train_detector(config)))
    print(f"\nIn {config.workdir}: model/, timeline.png, and metrics.json with the protocols.")
    print(f"Next: msbrnn detect {config.workdir} VIDEO --out DIR")
