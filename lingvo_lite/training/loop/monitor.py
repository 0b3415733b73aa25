"""Judges a phase's epochs by one figure: which is the best, and whether to stop early."""

import math
from collections.abc import Mapping, Sequence

from lingvo_lite import hyperparams
from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError


class Monitor:
    """Follows an experiment's `monitor` and `patience`. `metric` is the figure beside the loss."""

    def __init__(self, params: hyperparams.Params, metric: str, has_validation: bool) -> None:
        self.name, self._patience = params.monitor, params.patience
        figures = ["val_loss", f"val_{metric}", "loss", metric]
        if self.name not in figures:
            raise UserError(
                f"Experiment: monitor={self.name!r:.200} is no figure of this run. "
                + wording.suggest(str(self.name), figures)
            )
        if self._patience is not None and self.name.startswith("val_") and not has_validation:
            raise UserError(
                f"Experiment: patience={self._patience} needs {self.name}, but there are no "
                "validation examples. Raise validation_share, or set monitor='loss'."
            )

    def best(self, history: Mapping[str, Sequence[float]], epochs: range) -> int | None:
        """Returns the best of `epochs`, or None if nothing tells. The loss decides a tie."""
        if self.name not in history:
            return None
        sign = -1 if self.name.endswith("accuracy") else 1
        figures, losses = history[self.name], history.get("val_loss", history["loss"])
        judged = [epoch for epoch in epochs if math.isfinite(figures[epoch] + losses[epoch])]
        return min(judged, key=lambda epoch: (sign * figures[epoch], losses[epoch]), default=None)

    def has_run_out(self, best: int | None, epoch: int) -> bool:
        """Whether the patience ends with `epoch`."""
        return self._patience is not None and best is not None and epoch - best >= self._patience
