"""Training without the colour streams now and then, and leaving them out of a model."""

import jax
import numpy as np
import pytest
from support import normal, succeeds, train_flags

from msbrnn_jax import Detector
from msbrnn_jax.models import MSBRNN
from msbrnn_jax.models.saved import load_model
from msbrnn_jax.training.colour import without_colour


def test_a_share_of_the_training_examples_take_no_notice_of_colour():
    streams, sizes = ("box_motion", "box_rgb"), {"projection": 8, "head": "none"}
    model = MSBRNN(3, "histograms", streams, colour_dropout_rate=0.75, **sizes)
    views = {"box_motion": normal(80, 1, 32, 32, 4), "box_rgb": 50 * normal(80, 1, 32, 32, 3)}
    variables = jax.jit(lambda: model.init(jax.random.key(0), views, method="from_views"))()
    keys = jax.random.split(jax.random.key(0), 80)

    @jax.jit
    def logits(views):
        return model.apply(variables, views, train=True, keys=keys, method="from_views")

    def share_changed_by(stream):
        turned = views | {stream: views[stream].swapaxes(2, 3)}
        return (logits(turned) != logits(views)).any((1, 2)).mean()

    assert share_changed_by("box_motion") == 1
    assert share_changed_by("box_rgb") == pytest.approx(0.25, abs=0.12)


def test_a_model_without_colour_scores_as_if_that_stream_gave_zeros(run, shop):
    model, video = load_model(run), shop / "videos" / "synthetic_04.mp4"
    smaller = without_colour(model)
    assert smaller.config.model.streams == ("box_motion",)
    blind = jax.tree.map(np.array, model.weights)
    blind["head"]["params"]["projections_0"]["kernel"][:128] = 0
    expected = Detector(model._replace(weights=blind)).detect(video).scores
    np.testing.assert_allclose(Detector(smaller).detect(video).scores, expected, atol=1e-4)


@pytest.mark.integration
def test_a_run_leaves_out_colour_that_does_not_help_and_is_finished_all_the_same(
    shop, tmp_path, capsys
):
    command = train_flags(shop, tmp_path / "run", {"streams.colour_dropout": 0.5})
    succeeds(*command)
    assert "leaves them out" in capsys.readouterr().err
    assert Detector.load(tmp_path / "run").config.model.streams == ("box_motion",)
    metrics = (tmp_path / "run" / "metrics.json").read_text()
    (tmp_path / "run" / "metrics.json").unlink()
    succeeds(*command)
    assert (tmp_path / "run" / "metrics.json").read_text() == metrics
