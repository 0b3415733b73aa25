"""A causal keyword spotter that streams on TFLite Micro: --set data.folder=<WAV files>."""

from keywords import experiment as whole_clips

import lingvo_lite as ll


def experiment() -> ll.Params:
    p = whole_clips().Set(model=ll.models.tcn((49, 20, 1), channels=48), epochs=25)
    p.qat.epochs = 5
    return p.Set(target="micro", stream_frames=1)
