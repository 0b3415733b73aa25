"""Finds the moments of long recordings that a model in training most takes for keywords."""

from collections.abc import Callable, Mapping

import numpy as np
import scipy

from lingvo_lite.sound.sampling import Augmenter

_KEPT = 768
_CLIPS_A_SEARCH = 320
"""How much sound each search hears, in clips' durations."""
_WINDOWS_A_CLIP = 8
_STATE_KEY = "mined_negatives"


class Miner:
    """Keeps the worst windows that it has met, which fill `share` of each training batch.

    Random clips of speech are nearly all easy, so they teach little about the rare ones that
    wake a device.
    """

    def __init__(self, augmenter: Augmenter, share: float, seed: int) -> None:
        self._augmenter, self.share, self._seed = augmenter, share, seed
        self._passages, self._keywords = augmenter.corpus.passages, augmenter.corpus.keywords
        self._worst = np.zeros((0, augmenter.frames, augmenter.features.mel_bins), np.float32)

    def search(self, predict: Callable[[np.ndarray], np.ndarray], epoch: int) -> None:
        """Ranks the kept windows and fresh ones by the logits that `predict` gives for them."""
        rng, frames = np.random.default_rng([self._seed, 0, epoch]), self._augmenter.frames
        found, heard = [self._worst], 0
        for index in rng.permutation(len(self._passages)):
            features = self._augmenter.passage(self._passages[index], rng)
            # Without its lead-in, a short passage can be shorter than a window.
            missing = [(max(0, frames - len(features)), 0), (0, 0)]
            features = np.pad(features, missing, constant_values=self._augmenter.features.silent)
            windows = np.lib.stride_tricks.sliding_window_view(features, frames, 0)
            found.append(windows[:: max(1, frames // _WINDOWS_A_CLIP)].swapaxes(1, 2))
            if (heard := heard + len(features)) >= _CLIPS_A_SEARCH * frames:
                break
        windows = np.concatenate(found)
        logits = scipy.special.log_softmax(predict(windows[..., None]), -1)
        self._worst = windows[np.argsort(-logits[:, self._keywords].max(-1))[:_KEPT]]

    def draw(self, count: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the examples for a training step. The worst ones come most often."""
        rng = np.random.default_rng([self._seed, 1, step])
        ranks = (rng.random(count) ** 2 * len(self._worst)).astype(int)
        clips = np.stack([self._augmenter.masked(self._worst[rank], rng) for rank in ranks])
        return clips[..., None], np.full(count, self._passages[0].label, np.int32)

    def state(self) -> dict[str, np.ndarray]:
        return {_STATE_KEY: self._worst}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._worst = state.get(_STATE_KEY, self._worst)
