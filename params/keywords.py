"""Keyword spotting with a DS-CNN: --set data.folder=<a folder of sound files>.

It listens at 8 kHz. For another rate, also set data.sample_rate.
"""

import lingvo_lite as ll


def experiment() -> ll.Params:
    sounds = ll.training.WavFolder.Params()
    return ll.training.Experiment.Params().Set(
        data=sounds.Set(sample_rate=8000),
        model=ll.models.ds_cnn(),
        epochs=15,
        batch_size=32,
    )
