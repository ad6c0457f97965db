"""`msbrnn memory`: how far in time the head looks."""

from msbrnn_jax.config import Sampling, changed
from msbrnn_jax.data.dataset import load_dataset
from msbrnn_jax.errors import InputError
from msbrnn_jax.formats.annotations.intervals import split_name
from msbrnn_jax.formats.files import located
from msbrnn_jax.formats.model import load_model
from msbrnn_jax.formats.tables import write_table
from msbrnn_jax.methods import method_of
from msbrnn_jax.metrics import detection_metrics
from msbrnn_jax.report.plots import draw_memory
from msbrnn_jax.report.style import save_figure
from msbrnn_jax.report.text import table
from msbrnn_jax.results import pooled


def run(
    model: str, videos: str, labels: str | None, boxes: str | None, split: str | None, out: str
) -> None:
    saved = load_model(model)
    if saved.config.method != "msb_rnn" or saved.needs_boxes != bool(boxes):
        raise InputError("This needs an msb_rnn model, with --boxes if it was trained on such.")
    places = {"features" if saved.feature_width else "videos": videos, "labels": labels}
    config = changed(saved.config, data=places | {"boxes": boxes})
    saved, dataset = saved._replace(config=config), load_dataset(config.data, config.seed)
    split = split_name(split or ("test" if dataset.split("test") else "validation"))
    if not any(video.actions for video in dataset.split(split)):
        raise InputError(f"The labels have no action in the {split} split: choose a --split.")
    features, scorer = method_of(config).features(saved), method_of(config).scorer(saved)
    features.extract(dataset.split(split))
    projected = {video.name: scorer.reduced(features.of(video)) for video in dataset.split(split)}

    def score(context: int | None) -> float:
        results = [scorer.result(name, rows, context) for name, rows in projected.items()]
        return detection_metrics(dataset.truth(split), pooled(results)[0])["midpoint_map"]

    longest = min(max(len(rows.vectors) for rows in projected.values()), config.temporal.window)
    contexts = [0, *(2**power for power in range(longest.bit_length()))]
    stride_s, whole = Sampling.of(config).stride_s, score(None)
    curve = {round(context * stride_s, 6): score(context) for context in contexts}
    folder = located(out)
    write_table(
        folder / "memory.csv", ("context_s", "midpoint_map"), [*curve.items(), ("all", whole)]
    )
    save_figure(folder / "memory.png", draw_memory(curve, whole, split))
    rows = {f"{seconds:g} s": value for seconds, value in curve.items()} | {"all": whole}
    print(table("context", {name: {"midpoint_map": value} for name, value in rows.items()}))
    print(f"\nThe plot: {folder / 'memory.png'}")
