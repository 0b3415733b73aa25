"""Grades one output of a file in several ways, so that one large value hides nothing."""

import dataclasses
import math

import numpy as np

from lingvo_lite.metrics.error import Error

RUINED_DB = 10
_LOW_AGREEMENT = 0.8
_MANY_CHOICES = 16
_VALUES_FOR_A_MEAN = 8
_VALUES_FOR_A_CHANNEL_MEAN = 16
_FEW_CHANNELS = 8
_FLOAT_ROUNDING = 4 * float(np.finfo(np.float32).eps)


@dataclasses.dataclass(frozen=True)
class Grade(Error):
    """The plain error of an output, and signal-to-noise ratios that look closer."""

    centered_db: float = math.inf
    """The ratio with the output's mean taken out of the signal."""
    channel_db: float = math.inf
    """The ratio of the weakest channel. Among many channels, the weakest eighth is passed over."""
    weak_channels: tuple[int, ...] = ()
    """The channels that are no more than 6 dB better than `channel_db`."""
    typical_example_db: float = math.inf
    worst_example_db: float = math.inf
    """A faint example is judged against the signal of a typical one."""
    agreement: float | None = None
    """How often the same channel is the largest, if the output may be scores of classes."""
    choices: int = 0
    """How many picks of a class `agreement` counts."""
    mean: float = 0.0
    deviation: float = 0.0
    is_probability: bool = False
    """Whether all wanted values lie between 0 and 1."""
    holds_ids: bool = False
    """Whether the output holds integers, which are either right or wrong."""

    @property
    def weakest_db(self) -> float:
        """The least of the ratios that one unlucky example or channel does not decide."""
        return min(self.snr_db, self.centered_db, self.channel_db, self.typical_example_db)

    @property
    def quality_db(self) -> float:
        """The one figure that says whether the output is ruined: it is below `RUINED_DB`."""
        by_class = agreement_db(self.agreement, self.choices)
        return by_class if self.holds_ids else min(by_class, self.weakest_db)

    def as_regression(self) -> "Grade":
        """Returns the grade of an output that turns out to hold no classes."""
        return dataclasses.replace(self, agreement=None, holds_ids=False)


def agreement_db(agreement: float | None, choices: int) -> float:
    """Puts an agreement on the scale of the SNRs, on which 80% is `RUINED_DB`.

    Twice the noise changes about twice as many choices. Among a few choices a healthy file can be
    unlucky, so it gets the benefit of a 95% confidence interval.
    """
    if agreement is None:
        return math.inf
    least = _LOW_AGREEMENT
    if choices < _MANY_CHOICES:
        least -= 1.65 * math.sqrt(least * (1 - least) / max(choices, 1))
    misses = round((1 - agreement) / (1 - least), 9)
    return RUINED_DB - 20 * math.log10(misses) if misses else math.inf


def grade(got: np.ndarray, want: np.ndarray, step: float | None = None) -> Grade:
    """Grades `got` against `want`, with examples on axis 0. `step` is the quantization step."""
    error = Error.between(got, want, step)
    plain = Grade(error.relative, error.snr_db, error.mean_steps)
    if not want.size or math.isinf(error.relative):
        return plain
    if want.dtype.kind in "biu":
        agreement = float((got == want).mean())
        return dataclasses.replace(plain, agreement=agreement, choices=want.size, holds_ids=True)
    is_finite = np.isfinite(want)
    got, want = (np.atleast_1d(np.where(is_finite, y, 0)).astype(np.float64) for y in (got, want))
    # The model's own result is no more exact than float32, which matters about a large mean.
    noise = np.square(np.maximum(np.abs(got - want) - _FLOAT_ROUNDING * np.abs(want), 0))
    is_probability = bool(want.min() >= 0 and want.max() <= 1)
    # Probabilities share one scale, on which a rare class is rightly close to 0.
    axes = [] if is_probability else _channel_axes(want.shape)
    by_channel = [_by_channel(want, noise, axis) for axis in axes]
    channel_db, weak_channels = min(by_channel, default=(math.inf, ()))
    signals, noises = (y.reshape(len(y), -1).mean(1) for y in (np.square(want), noise))
    by_example = _decibels(np.maximum(signals, np.median(signals) or signals.mean()), noises)
    varies = want.size >= _VALUES_FOR_A_MEAN and want.std() > 1e-5 * abs(want.mean())
    return dataclasses.replace(
        plain,
        centered_db=float(_decibels(want.var(), noise.mean())) if varies else math.inf,
        channel_db=channel_db,
        weak_channels=weak_channels,
        typical_example_db=float(np.sort(by_example)[len(by_example) // 2]),
        worst_example_db=float(by_example.min()),
        agreement=_agreement(got, want),
        choices=want.size // want.shape[-1],
        mean=float(want.mean()),
        deviation=float(want.std()),
        is_probability=is_probability,
    )


def _decibels(signal: np.ndarray, noise: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(noise > 0, 10 * np.log10(signal / noise), np.inf)


def _channel_axes(shape: tuple[int, ...]) -> list[int]:
    """Returns the last axis, and the first after the batch where channels may come first."""
    if len(shape) < 2:
        return []
    return [-1, 1] if len(shape) > 2 and shape[1] < shape[-1] else [-1]


def _by_channel(want: np.ndarray, noise: np.ndarray, axis: int) -> tuple[float, tuple[int, ...]]:
    """Returns the ratio of the weak channels along `axis`, and their indices."""
    want, noise = (np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis]) for y in (want, noise))
    count, power, variance = len(want), np.square(want).mean(0), want.var(0)
    is_dead = np.sqrt(power) <= min(1e-5 * np.abs(want).max(), 1e-3)
    live = np.flatnonzero(~is_dead & ((want != 0).mean(0) > 0.25))
    if not live.size or count < 2:
        return math.inf, ()
    signal = power
    if count >= _VALUES_FOR_A_CHANNEL_MEAN and variance.max() > 1e-10 * power.max():
        # A channel that hardly moves beside the others only has to keep its level.
        is_steady = variance < 1e-3 * variance.max()
        signal = np.where(is_steady, np.minimum(power, variance.max()), variance)
    ratios = _decibels(signal, noise.mean(0))[live]
    figure = np.sort(ratios)[(len(live) - 1) // _FEW_CHANNELS]
    weak = live[ratios <= figure + 6] if np.isfinite(figure) else live[:0]
    if len(live) > _FEW_CHANNELS:
        # By chance alone, an eighth of many equal channels measure this much too low.
        figure += 10 / math.sqrt(count)
    return float(figure), tuple(map(int, weak))


def _agreement(got: np.ndarray, want: np.ndarray) -> float | None:
    if want.ndim < 2:
        return None
    if want.shape[-1] > 1:
        return float((got.argmax(-1) == want.argmax(-1)).mean())
    return float(((got > 0.5) == (want > 0.5)).mean())
