"""Handwritten 8x8 digits, which come with scikit-learn."""

import lingvo_lite as ll


def experiment() -> ll.Params:
    conv = ll.layers.Conv2DLayer.Params().Set(bn_fold_weights=True)
    separable = ll.layers.SeparableConv2DLayer.Params().Set(bn_fold_weights=True)
    layers = [
        conv.Copy().Set(name="stem", filter_shape=(3, 3, 1, 16)),
        separable.Copy().Set(name="block0", filter_shape=(3, 3, 16, 32)),
        separable.Copy().Set(name="block1", filter_shape=(3, 3, 32, 64), filter_stride=(2, 2)),
        ll.layers.DropoutLayer.Params().Set(name="dropout", keep_prob=0.7),
        ll.layers.InnerProductLayer.Params().Set(name="logits", num_output=10),
    ]
    p = ll.training.Experiment.Params().Set(
        data=ll.training.Digits.Params().Set(shift=(1, 1)),
        model=ll.models.Sequence.Params().Set(name="digits", layers=layers),
        epochs=40,
        batch_size=32,
    )
    p.qat.epochs = 10
    return p
