"""A keyword spotter that streams on TFLite Micro: --set data.folder=<sound files>."""

from keywords import experiment as whole_clips

import lingvo_lite as ll


def model(mel_bins: int, channels: int = 64) -> ll.Params:
    """Dilated convolutions over time, without padding.

    Each streaming step then gives exactly what training gave for the latest clip. With causal
    padding, a stream would have earlier sound where training had zeros.
    """
    shared = {"padding": "VALID", "bn_fold_weights": True}
    stem = ll.layers.Conv2DLayer.Params().Set(name="stem", **shared)
    layers = [stem.Set(filter_shape=(3, mel_bins, None, channels))]
    for index, dilation in enumerate((1, 2, 4, 8)):
        block = ll.layers.SeparableConv2DLayer.Params().Set(name=f"block{index}", **shared)
        block.depthwise_tpl.activation = "RELU"
        layers.append(block.Set(filter_shape=(3, 1, None, channels), dilation_rate=(dilation, 1)))
    mean = ll.layers.PoolingLayer.Params().Set(name="mean", pooling_type="AVG", global_pooling=True)
    logits = ll.layers.InnerProductLayer.Params().Set(name="logits")
    return ll.models.Sequence.Params().Set(name="spotter", layers=[*layers, mean, logits])


def experiment() -> ll.Params:
    p = whole_clips().Set(
        epochs=75, batch_size=64, learning_rate=0.01, weight_decay=0.1, keep_best=False
    )
    p.data.Set(mel_bins=32, test_share=0.1, speed_change=0.15, tempo_change=0.25, stress_db=8)
    p.qat.epochs = 3
    return p.Set(model=model(p.data.mel_bins), target="micro", stream_frames=1)
