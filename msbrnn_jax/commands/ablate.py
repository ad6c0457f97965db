"""`msbrnn ablate`."""

import argparse
import os
import re
from collections.abc import Sequence

from msbrnn_jax.commands.train import cpu_devices
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.settings import parse_config


def _seeds(text: str) -> list[int]:
    return [int(seed) for seed in re.split(r"[,\s]+", text.strip("[] "))]


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "msbrnn ablate",
        usage="%(prog)s FLAGS_OF_TRAIN --vary KEY=VALUE [--vary ...] [--seeds 0 1 2]",
        description="Train a base and variants of it, and write ablation.md and ablation.csv.",
        allow_abbrev=False,
    )
    purpose = "a row of the table; quote several overrides together to put them in one row"
    parser.add_argument(
        "--vary", nargs="+", action="extend", default=[], metavar="ROW", help=purpose
    )
    parser.add_argument("--seeds", nargs="+", type=_seeds, default=[], metavar="SEED")
    options, flags = parser.parse_known_args(arguments)
    rows = {"base": parse_config(flags)}
    for row in options.vary:
        overrides = re.split(r"\s+(?=(?:--)?[\w.]+=)", row.strip())
        if not all("=" in override for override in overrides):
            raise InputError(f"--vary {row} must be KEY=VALUE, such as model.head=tcn.")
        rows[row] = parse_config([*flags, *(f"--{one.removeprefix('--')}" for one in overrides)])
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(map(cpu_devices, rows.values()))))
    from msbrnn_jax.ablation import ablate
    from msbrnn_jax.hosts import joined

    with joined(rows["base"].hosts) as leading:
        text = ablate(rows, list(dict.fromkeys(seed for some in options.seeds for seed in some)))
        if leading:
            print(f"{text}\n\nIn {rows['base'].workdir}: ablation.md and ablation.csv.")
