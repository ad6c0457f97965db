"""The modules that some settings describe. The modules themselves know nothing of `Config`."""

from collections.abc import Sequence

from msbrnn_jax.config import Config, Sampling
from msbrnn_jax.models.msb_rnn import MSBRNN
from msbrnn_jax.runtime.devices import compute_dtype, on_cpu


def build_model(config: Config, classes: Sequence[str] = ()) -> MSBRNN:
    """The MSB-RNN of a config that has been resolved against its data.

    Args:
        config: The settings. Those of training, such as dropout, are left to the caller.
        classes: The classes, without background. Only the head needs them.
    """
    model, motion, sampling = config.model, config.motion, Sampling.of(config)
    # Accelerators round the inputs of a float32 product unless they are told not to.
    exact = model.precision == "float32" and not on_cpu()
    return MSBRNN(
        num_classes=len(classes) + 1,
        backbone=model.backbone,
        streams=model.streams,
        share_weights=config.streams.mode == "frozen",
        head=model.head,
        projection=model.projection,
        hidden=model.hidden,
        tcn_stages=model.tcn_stages,
        tcn_layers=model.tcn_layers,
        late_fusion=model.fusion != "projection",
        outputs=model.outputs,
        image_size=model.image_size,
        stride=sampling.stride,
        span=sampling.span,
        frame_size=(sampling.height, sampling.width),
        flow_preset=motion.flow,
        encoding=motion.encoding,
        direction=motion.direction,
        subtract_mean=motion.subtract_mean,
        box_size=motion.box_size or MSBRNN.box_size,
        memory_chunks=motion.memory_s / sampling.stride_s,
        region=motion.region,
        dtype=compute_dtype(model.precision),
        precision="highest" if exact else None,
    )
