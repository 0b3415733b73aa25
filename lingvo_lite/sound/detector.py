"""Turns a model's outputs, run after run, into the moments at which a keyword is heard."""

import dataclasses
import math

import numpy as np

DEFAULT_THRESHOLD = 0.8
RELEASE = 0.5
"""A keyword can be heard again once its score has fallen below this share of the threshold."""


@dataclasses.dataclass(frozen=True)
class Detector:
    """A causal detector, whose state is a score for each class and two integers.

    Attributes:
        keywords: The classes that may be reported, in rising order.
        frames_per_run: The frames from one run of the model to the next.
        smoothing: The share of the way that a score moves toward its probability in each run.
        threshold: The score at which a keyword is heard.
        pause_runs: The runs after a detection in which nothing is reported.
        takes_probabilities: Whether the model ends in a softmax, and so gives no logits.
    """

    keywords: tuple[int, ...]
    frames_per_run: int
    smoothing: float
    threshold: float
    pause_runs: int
    takes_probabilities: bool = False

    @classmethod
    def for_clips(cls, keywords: tuple[int, ...], frames: int, frames_per_run: int) -> "Detector":
        """Returns a detector whose timing follows from the length of a training clip.

        With clips of a second, a score follows in an eighth of a second, and the pause is 0.3 s.
        """
        runs = frames / frames_per_run
        smoothing = round(-math.expm1(-8 / runs), 4)
        return cls(keywords, frames_per_run, smoothing, DEFAULT_THRESHOLD, round(0.3 * runs))

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """Returns the smoothed probabilities of `[runs, classes]`. All scores start at zero."""
        if self.takes_probabilities:
            scores = outputs.astype(np.float32)
        else:
            exponentials = np.exp(outputs - outputs.max(-1, keepdims=True), dtype=np.float32)
            scores = exponentials / exponentials.sum(-1, keepdims=True)
        score = np.zeros(scores.shape[1], np.float32)
        for row in scores:
            score += np.float32(self.smoothing) * (row - score)
            row[:] = score
        return scores

    def detections(self, scores: np.ndarray) -> list[tuple[int, int]]:
        """Returns the run and the class of each detection."""
        leaders = np.array(self.keywords)[scores[:, self.keywords].argmax(-1)]
        is_high = scores[np.arange(len(scores)), leaders] >= self.threshold
        found, held, pause = [], None, 0
        for run, (leader, passes) in enumerate(
            zip(leaders.tolist(), is_high.tolist(), strict=True)
        ):
            if held is not None and scores[run, held] < RELEASE * self.threshold:
                held = None
            if pause:
                pause -= 1
            elif passes and leader != held:
                found.append((run, leader))
                held, pause = leader, self.pause_runs
        return found
