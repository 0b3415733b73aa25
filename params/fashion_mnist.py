"""Fashion-MNIST. Without a network: --set data.folder=<a folder of its four IDX files>."""

import lingvo_lite as ll


def experiment() -> ll.Params:
    return ll.training.Experiment.Params().Set(
        data=ll.training.FashionMnist.Params(),
        model=ll.models.resnet8(channels=8),
        epochs=6,
    )
