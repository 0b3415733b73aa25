"""Examples that come as a folder of sound files."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from lingvo_lite import hyperparams
from lingvo_lite.training.folders import Folder

_SILENCE = 1e-6


class WavFolder(Folder):
    """16-bit PCM sounds, as log mel spectra of shape `[time, mel_bins, 1]`.

    A clip is mixed to mono, and cut or padded with silence at its end. A frame depends on its
    own samples alone, so a device can compute the same features as sound arrives.
    """

    _SUFFIXES = (".wav",)

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("sample_rate", 16000, "The sample rate of every file, in Hz.")
        p.Define("frames", 49, "Number of frames of a clip.")
        p.Define("frame_ms", 32, "Length of a frame's Hann window.")
        p.Define("step_ms", 20, "Time from one frame to the next.")
        p.Define("mel_bins", 20, "Number of mel bands, from 20 Hz to half the sample rate.")
        return p

    def __init__(self, params: hyperparams.Params) -> None:
        super().__init__(params)
        for key in ("frames", "frame_ms", "step_ms", "mel_bins"):
            self._require_count(key)
        self._require_count("sample_rate", 1000)
        rate = params.sample_rate
        self._length, self._hop = rate * params.frame_ms // 1000, rate * params.step_ms // 1000
        self._window = tf.signal.hann_window(self._length).numpy()
        bins = self._length // 2 + 1
        self._mel = tf.signal.linear_to_mel_weight_matrix(
            params.mel_bins, bins, rate, 20, rate / 2
        ).numpy()

    def _decode(self, content: bytes, path: Path) -> np.ndarray:
        size = (self.params.frames - 1) * self._hop + self._length
        channels, rate = tf.audio.decode_wav(content, desired_samples=size)
        rule = f"is not the {rate} Hz of '{path}'. Set it to that, or resample the file."
        self._require(rate == self.params.sample_rate, "sample_rate", rule)
        frames = np.lib.stride_tricks.sliding_window_view(channels.numpy().mean(1), self._length)
        power = np.abs(np.fft.rfft(frames[:: self._hop] * self._window)) ** 2
        return np.log10(power @ self._mel + _SILENCE).astype(np.float32)[..., None] / 4 + 0.5
