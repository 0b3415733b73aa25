"""Keyword spotting with a DS-CNN: --set data.folder=<a folder of sound files>.

The settings fit the Free Spoken Digit Dataset, whose recordings 0 to 4 are its test set. For other
sounds, also set data.sample_rate and data.test_pattern.
"""

import lingvo_lite as ll


def experiment() -> ll.Params:
    sounds = ll.training.WavFolder.Params()
    return ll.training.Experiment.Params().Set(
        data=sounds.Set(sample_rate=8000, test_pattern=r"_[0-4]\.\w+$"),
        model=ll.models.ds_cnn(),
        epochs=15,
        batch_size=32,
    )
