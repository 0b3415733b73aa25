import numpy as np
import pytest

from lingvo_lite.data.files import sounds
from lingvo_lite.data.files.listing import UnreadableError
from tests.sound.words import RATE, glide, hiss, write


@pytest.mark.parametrize(
    "suffix, subtype, rate, channels, most_error",
    [
        ("wav", "PCM_16", 8000, 1, 1e-4),
        ("wav", "PCM_U8", 11025, 1, 0.01),
        ("wav", "PCM_24", 44100, 2, 1e-3),
        ("wav", "FLOAT", 48000, 6, 1e-3),
        ("wav", "ULAW", 4000, 1, 0.01),
        ("flac", "PCM_24", 96000, 2, 1e-3),
        ("aiff", "PCM_16", 22050, 1, 1e-3),
        ("ogg", "VORBIS", 16000, 2, 0.04),
    ],
)
def test_every_format_gives_the_same_sound(tmp_path, suffix, subtype, rate, channels, most_error):
    # The channels differ, and their mean is the word.
    gains = np.linspace(0, 2, channels) if channels > 1 else [1]
    stored = np.outer(glide(300, 900, rate=rate), gains)
    samples = sounds.read(write(tmp_path / f"wörd.{suffix}", stored, rate, subtype), RATE)
    assert np.abs(samples - glide(300, 900))[50:-50].max() < most_error


def test_a_tone_above_the_models_range_does_not_fold_into_it(tmp_path):
    path = write(tmp_path / "whistle.wav", glide(7000, 7000, rate=48000), 48000)
    assert np.abs(sounds.read(path, RATE)[50:-50]).max() < 1e-3


def test_floats_beyond_full_scale_are_not_clipped(tmp_path):
    path = write(tmp_path / "loud.wav", 1000 * glide(300, 900), subtype="FLOAT")
    np.testing.assert_allclose(sounds.read(path, RATE), 5 * glide(300, 900), atol=1e-4)


@pytest.mark.parametrize(
    "samples, rate, cause",
    [([], RATE, "no samples"), ([0, np.nan], RATE, "not numbers"), ([0.0], 1, "1 Hz")],
)
def test_a_file_without_usable_sound_is_named(tmp_path, samples, rate, cause):
    with pytest.raises(UnreadableError, match=f"odd.wav.*{cause}"):
        sounds.read(write(tmp_path / "odd.wav", samples, rate, "FLOAT"), RATE)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "aiff", "flac", "mp3"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, suffix):
    path = write(tmp_path / f"cut.{suffix}", hiss(5))
    assert len(sounds.read(path, RATE)) == 5 * RATE
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableError, match="not decodable" if suffix == "flac" else "cut short"):
        sounds.read(path, RATE)


@pytest.mark.parametrize("size", [0x7FFFF000, 0xFFFFFFFF])
def test_a_recording_from_a_pipe_promises_no_length(tmp_path, size):
    path = write(tmp_path / "piped.wav", hiss(1))
    content = path.read_bytes()
    path.write_bytes(content[:40] + size.to_bytes(4, "little") + content[44:])
    assert len(sounds.read(path, RATE)) == RATE


@pytest.mark.parametrize("start", [0, 3000, 20_000, 38_400])
def test_a_long_clip_keeps_its_whole_word(start):
    word, samples = glide(300, 900), hiss(5, 1e-4) + 0.3
    samples[start : start + len(word)] += word
    kept = sounds.loudest_stretch(samples, 4000) - 0.3
    assert len(kept) == 4000 and kept @ kept > 0.98 * word @ word
