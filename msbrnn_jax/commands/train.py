"""`msbrnn train`."""

from collections.abc import Sequence

from msbrnn_jax.formats.settings import parse_config


def run(arguments: Sequence[str]) -> None:
    config = parse_config(arguments)
    # JAX loads only now, so that --help and a mistyped setting answer at once.
    from msbrnn_jax.report.text import table
    from msbrnn_jax.stages import train_detector

    print(table("split", train_detector(config)))
    print(f"\nIn {config.workdir}: model/, timeline.png, and metrics.json with the protocols.")
    print(f"Next: msbrnn detect {config.workdir} VIDEO --out DIR")
