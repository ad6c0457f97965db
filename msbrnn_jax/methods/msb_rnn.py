"""MSB-RNN and its variants, two-stream networks among them."""

from functools import partial
from typing import TYPE_CHECKING

from msbrnn_jax.config import Config, applies, replace_settings
from msbrnn_jax.data.dataset import Dataset
from msbrnn_jax.decoding.fitted import Decoder
from msbrnn_jax.detection.encoded import Encoder, Scorer
from msbrnn_jax.detection.encoder import OneActor, VideoEncoder
from msbrnn_jax.detection.scorer import HeadScorer
from msbrnn_jax.methods.base import Method
from msbrnn_jax.models.from_config import build_model
from msbrnn_jax.models.saved import SavedModel
from msbrnn_jax.models.types import Variables
from msbrnn_jax.models.variables import merge_variables, submodule_variables
from msbrnn_jax.models.weights import initial_cnn_variables

if TYPE_CHECKING:
    from msbrnn_jax.training.run_folder import Run

# What a stream that trains alone does not depend on, besides what comes after it.
_OF_THE_JOINT_NETWORK = (
    "model.projection",
    "model.fusion",
    "model.hidden",
    "model.tcn_*",
    "model.streams",
    "streams.head",
)


class MsbRnn(Method):
    """Trains the CNNs, unless they are frozen, and then the head on their features."""

    def train(self, run: "Run", model: SavedModel, dataset: Dataset) -> SavedModel:
        from msbrnn_jax.training.colour import colour_helps, without_colour
        from msbrnn_jax.training.jobs import temporal_job
        from msbrnn_jax.training.svm_fusion import with_svm

        if model.inputs.is_video:
            model = model._replace(weights=_train_streams(run, model.config, dataset))
        if applies("streams.colour_dropout", model.config) and model.config.streams.colour_dropout:
            compare = partial(colour_helps, model, dataset, self.features(model))
            model = model if run.decision("colour", compare) else without_colour(model)
        config, features = model.config, self.features(model)
        features.extract(dataset.videos)
        joint_head = model.weights.get("head")
        head = run.stage("temporal", partial(temporal_job, config, dataset, features, joint_head))
        if config.model.fusion == "svm":
            head = with_svm(config, dataset.classes, head, features, dataset.split("train"))
        model = model._replace(weights=model.weights | {"head": head})
        return model._replace(decoder=self._fit_decoder(model, dataset))

    def _fit_decoder(self, model: SavedModel, dataset: Dataset) -> Decoder | None:
        from msbrnn_jax.training.decoding import decoder_from_lengths, with_best_cost

        if model.config.model.decoding == "runs" or model.config.model.outputs == "clip":
            return None
        decoder = decoder_from_lengths(dataset.truth("train"), model.classes)
        if not any(decoder.typical_s):  # Point events begin at no cost.
            return decoder
        results = self.features(model).results(dataset.split("validation"), self.scorer(model))
        return with_best_cost(decoder, dataset.truth("validation"), results)

    def scorer(self, model: SavedModel) -> HeadScorer:
        return HeadScorer(model.config, model.classes, model.weights["head"], model.decoder)

    def pipeline(self, model: SavedModel, block: int | None = None) -> tuple[Encoder, Scorer]:
        if not model.inputs.is_video:
            return super().pipeline(model, block)
        scorer = self.scorer(model)
        projecting = partial(OneActor, project=scorer.project_block)  # Wide features are not kept.
        streams = model.weights.get("streams", {})
        return VideoEncoder(model.config, streams, block, projecting), scorer


def _train_streams(run: "Run", config: Config, dataset: Dataset) -> Variables:
    """The variables of the "streams", and of the "head" that they were trained with, if any."""
    from msbrnn_jax.training.jobs import streams_job, streams_seed

    if config.streams.mode == "frozen":
        model, seed = build_model(config), streams_seed(config)
        return {"streams": initial_cnn_variables(model, config.model.weights, seed)}
    ignored = ["temporal.*", "model.head", "model.decoding"]
    if config.streams.seed is not None:
        ignored.append("seed")
    if config.streams.mode == "joint":
        if "tcn" not in config.streams.head:
            ignored.append("model.tcn_*")
        trained = run.stage("streams", partial(streams_job, "streams", config, dataset), ignored)
        return {part: submodule_variables(trained, part) for part in ("streams", "head")}
    by_stream: dict[str, Variables] = {}
    for stream in config.model.streams:
        alone = replace_settings(config, model={"streams": (stream,)})
        job = partial(streams_job, stream, alone, dataset)
        trained = run.stage(stream, job, [*ignored, *_OF_THE_JOINT_NETWORK])
        by_stream[stream] = submodule_variables(submodule_variables(trained, "streams"), stream)
    return {"streams": merge_variables(by_stream)}


METHOD = MsbRnn()
