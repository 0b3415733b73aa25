"""Examples that come as a folder of image or sound files."""

import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import tensorflow as tf

from lingvo_lite import files, hyperparams
from lingvo_lite.training.data import Data, Splits, define_test_share, hold_out

_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
_TRAIN_FOLDERS = ("train", "training")
_SILENCE = 1e-6


class _Folder(Data):
    """A file's class is its folder's name. In a flat folder, it is the name up to the first `_`."""

    _SUFFIXES: ClassVar[tuple[str, ...]]

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("folder", "", "Has a folder for each class, perhaps below train/ and test/.")
        p.Define("test_pattern", "", "Regular expression that finds the test files' paths.")
        define_test_share(p)
        return p

    def read(self, path: files.PathLike) -> np.ndarray:
        """Returns the model's input for one file, without a batch axis."""
        example = self._stored(Path(path))
        return example / np.float32(255) if example.dtype == np.uint8 else example

    def _stored(self, path: Path) -> np.ndarray:
        try:
            return self._decode(files.read(path), path)
        except tf.errors.OpError as error:
            cause = re.sub(r"\{\{.*?\}\}|\[Op:.*", "", error.message).strip()
            kinds = ", ".join(self._SUFFIXES)
            self._fail(f"cannot decode '{path}' as {kinds}: {cause}. Convert or remove the file.")

    def _decode(self, content: bytes, path: Path) -> np.ndarray:
        raise NotImplementedError

    def load(self, seed: int = 0) -> Splits:
        root = Path(self.params.folder or "").expanduser()
        rule = "must be a folder. Unpack an archive first, then --set data.folder=PATH."
        self._require(self.params.folder and root.is_dir(), "folder", rule)
        found = (path.relative_to(root) for path in (*root.rglob("*"), *root.glob("*/*")))
        paths = sorted({path for path in found if self._is_example(path)})
        self._require(paths, "folder", f"holds no {', '.join(self._SUFFIXES)} file.")
        labels = [path.parent.name for path in paths]
        if (
            len({label for label in labels if label.lower() not in _TEST_FOLDERS + _TRAIN_FOLDERS})
            < 2
        ):
            labels = [path.stem.split("_")[0] for path in paths]
        elif "" in labels:
            self._fail(f"'{root / paths[labels.index('')]}' has no class. Move it to a subfolder.")
        if len(set(labels)) == len(labels):
            self._fail(
                f"each file in '{root}' would be a class of its own. Give each class a subfolder, "
                "or name the files <class>_<anything>."
            )
        x = np.stack([self._stored(root / path) for path in paths])
        return self._from_arrays(x, labels, self._test_files(paths, labels), seed)

    def _is_example(self, path: Path) -> bool:
        is_hidden = any(part.startswith((".", "_")) for part in path.parts)
        return path.suffix.lower() in self._SUFFIXES and not is_hidden

    def _test_files(self, paths: list[Path], labels: list[str]) -> np.ndarray:
        if self.params.test_pattern:
            try:
                pattern = re.compile(self.params.test_pattern, re.IGNORECASE)
            except re.error as error:
                self._require(False, "test_pattern", f"is no regular expression: {error}.")
            return np.array([bool(pattern.search(path.as_posix())) for path in paths])
        tops = np.array([path.parts[0].lower() for path in paths])
        if np.isin(tops, _TRAIN_FOLDERS).any() and np.isin(tops, _TEST_FOLDERS).any():
            return np.isin(tops, _TEST_FOLDERS)
        self._require_number("test_share", 0, 1)
        return hold_out(labels, self.params.test_share)


class ImageFolder(_Folder):
    """Pictures, resized bilinearly and scaled to 0..1. They are held in memory."""

    _SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png")

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("size", (96, 96), "(height, width) after resizing.")
        p.Define("grayscale", False, "One channel in place of three.")
        return p

    def _decode(self, content: bytes, path: Path) -> np.ndarray:
        image = tf.io.decode_image(content, channels=3, expand_animations=False)
        image = tf.image.rgb_to_grayscale(image) if self.params.grayscale else image
        resized = tf.image.resize(image, self._pair("size"), antialias=True)
        return np.asarray(resized).round().clip(0, 255).astype(np.uint8)


class WavFolder(_Folder):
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
