"""Keeps each speaker in one split, where names say who speaks as Speech Commands' do."""

import dataclasses

import numpy as np

from lingvo_lite.training.layout import LabelledFile, Layout
from lingvo_lite.training.splits import TEST, TRAIN, VALIDATION, hold_out


def _speaker(file: LabelledFile) -> str:
    """Returns the start of a name like 0a7c2a8d_nohash_1.wav, and nothing for other names."""
    speaker, marker, _ = file.path.name.lower().partition("_nohash_")
    return speaker.split("_")[-1] if marker else ""


def divide(found: Layout, test_share: float, validation_share: float) -> None:
    """Does what `Layout.divide` does, but holds out whole speakers if there are enough."""
    for split, share in (TEST, test_share), (VALIDATION, validation_share):
        if any(file.split == split for file in found.files):
            continue
        training = [file for file in found.files if file.split == TRAIN]
        speakers = np.array(sorted(set(map(_speaker, training)) - {""}))
        held_speakers = set(speakers[hold_out(np.zeros(len(speakers)), share)])
        loose = [file for file in training if not (held_speakers and _speaker(file))]
        is_held = hold_out([file.label for file in loose], share)
        held = {file for file in training if _speaker(file) in held_speakers}
        held |= {loose[index] for index in np.flatnonzero(is_held)}
        found.files = [
            dataclasses.replace(file, split=split) if file in held else file for file in found.files
        ]
    found.divide(0, 0)
    trained, tested = ({_speaker(f) for f in found.files if f.split == s} for s in (TRAIN, TEST))
    if both := trained & tested - {""}:
        found.notes.append(
            f"{len(both):,} of the speakers are in both training and test, so the test figures "
            "flatter new voices. With test_pattern='' and enough speakers, whole ones are held out."
        )
