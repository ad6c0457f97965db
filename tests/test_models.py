import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from msbrnn_jax import InputError
from msbrnn_jax.config import Model
from msbrnn_jax.models.convolution import convolve, convolve_on_cpu
from msbrnn_jax.models.heads import BiLSTM, Head, probabilities
from msbrnn_jax.models.streams import Streams
from msbrnn_jax.models.weights import (
    for_inference,
    for_motion,
    read_backbone,
    starting_weights,
    weights_file,
)
from msbrnn_jax.models.winograd import convolve_transformed, transform_kernel


def normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (1, 2), (7, 2)])
@pytest.mark.parametrize("size", [(8, 8), (7, 10)])
def test_our_convolution_gradients_are_xlas(side, stride, size):
    def gradients(operation):
        def loss(images, kernel):
            return jnp.sin(operation(images, kernel, stride)).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(normal(2, *size, 3), normal(side, side, 3, 5) / side)

    for ours, theirs in zip(gradients(convolve_on_cpu), gradients(convolve), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (7, 7), (8, 14)])
def test_winograd_is_a_convolution(size):
    images, kernel = normal(2, *size, 3), normal(3, 3, 3, 5)
    found = convolve_transformed(images, transform_kernel(kernel))
    np.testing.assert_allclose(found, convolve(images, kernel, 1), atol=1e-4)


def test_the_lstm_is_the_textbook_one_in_each_direction():
    inputs, real, lstm = normal(1, 6, 3), jnp.ones((1, 6), bool), BiLSTM(hidden=4, classes=2)
    variables = lstm.init(jax.random.key(0), inputs, real)
    p = variables["params"]
    for d, (name, order) in enumerate([("forward", range(6)), ("backward", range(5, -1, -1))]):
        cell = output = jnp.zeros(4)
        for t in order:
            i, f, g, o = (
                inputs[0, t] @ p["input_kernel"][d] + output @ p["recurrent_kernel"][d]
            ).reshape(4, 4)
            cell = nn.sigmoid(f + 1) * cell + nn.sigmoid(i) * jnp.tanh(g)
            output = nn.sigmoid(o) * jnp.tanh(cell)
            found = lstm.apply(variables, inputs, real)[d, 0, t]
            np.testing.assert_allclose(found, output @ p[name]["kernel"], atol=1e-5)


def test_padding_never_reaches_the_scores():
    head, features = Head(8, 4, 3), normal(2, 12, 5)
    variables = head.init(jax.random.key(0), features, jnp.ones((2, 12), bool))
    alone = head.apply(variables, features[:1, :7], jnp.ones((1, 7), bool))
    padded = head.apply(
        variables, features.at[0, 7:].set(99), jnp.arange(12) < jnp.array([[7], [12]])
    )
    np.testing.assert_allclose(padded[:, :1, :7], alone, atol=1e-6)


def test_predictions_are_averaged_not_logits():
    logits = jnp.log(jnp.array([[0.9, 0.1], [0.5, 0.5]]))[:, None, None]
    np.testing.assert_allclose(probabilities(logits)[0, 0], [0.7, 0.3], rtol=1e-6)


@pytest.mark.parametrize("velocity", [(1, 0), (0, 1), (1, 1), (1, -1)])
def test_the_adapted_first_layer_sees_steady_motion_in_any_direction(velocity):
    kernel = for_motion({"stem": {"kernel": np.ones((1, 1, 3, 4))}}, "resnet18", 2)["stem"][
        "kernel"
    ]
    assert abs(np.outer([-2, -1, 1, 2], velocity).ravel() @ kernel[0, 0]).max() > 1


def test_bad_weight_files_are_named(tmp_path):
    with pytest.raises(InputError, match="pickle"):
        weights_file(Model("resnet18", "weights.pth"))
    with pytest.raises(InputError, match="does not exist"):
        weights_file(Model("resnet18", str(tmp_path / "a.safetensors")))
    safetensors.numpy.save_file({"other": np.ones(2)}, tmp_path / "a.safetensors")
    with pytest.raises(InputError, match="does not hold vgg16"):
        read_backbone(tmp_path / "a.safetensors", "vgg16")


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["resnet18", "vgg16"])
def test_imagenet_features_match_pytorch(backbone):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_models import BACKBONES

    model = Model(backbone, image_size=224, streams=("frame_rgb",), precision="float32")
    reference = BACKBONES[backbone]().eval()
    tensors = safetensors.numpy.load_file(weights_file(model))
    loaded = reference.load_state_dict(
        {k: torch.tensor(v) for k, v in tensors.items()}, strict=False
    )
    assert loaded.missing_keys == []
    images = jax.image.resize(128 + 50 * normal(2, 28, 28, 3), (2, 224, 224, 3), "cubic").clip(
        0, 255
    )
    standard = (np.array(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = reference(torch.tensor(standard).float().permute(0, 3, 1, 2)).numpy()
    streams = Streams(model, shared=True)
    plain = starting_weights(streams, 3, 0)
    for weights in (plain, for_inference(streams, 3, plain)):
        found = jax.jit(streams.apply)(weights, {"frame_rgb": images})
        error = abs(found - expected).max() / abs(expected).max()
        print(f"{backbone} with {list(weights)}: {error:.1e} of the largest feature")
        assert error < 1e-3
