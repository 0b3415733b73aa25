"""Checks on the values of Params, with messages that name the owner, the value and the rule."""

import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn, TypeGuard

from lingvo_lite.common import wording
from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams.params import Configurable
from lingvo_lite.hyperparams.params import Params as _Params

Fail = Callable[[str], NoReturn]
"""Refuses a problem in the name of some Params' owner, as `Checked._fail` does."""


def is_whole(value: Any, least: int) -> bool:
    return (
        isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least
    )


def builds(value: object, base: type) -> TypeGuard[_Params]:
    """Whether `value` is the Params of `base` or of a subclass."""
    cls = value.cls if isinstance(value, _Params) and "cls" in value else None
    return isinstance(cls, type) and issubclass(cls, base)


class Checked(Configurable):
    """A class that keeps its Params as `params`."""

    params: _Params

    def _fail(self, problem: str) -> NoReturn:
        name = f" {self.params.name!r}" if "name" in self.params else ""
        raise UserError(f"{type(self).__name__}{name}: {problem}")

    def _require(self, holds: Any, key: str, rule: str) -> None:
        if not holds:
            self._fail(f"{key}={self.params.Get(key)!r:.200} {rule}")

    def _require_choice(self, key: str, choices: Collection[str]) -> None:
        value = self.params.Get(key)
        if not isinstance(value, str) or value not in choices:
            self._require(False, key, f"is unknown. {wording.suggest(str(value), choices)}")

    def _require_flags(self, *flags: str) -> None:
        for key in flags:
            self._require(self.params.Get(key) in (True, False), key, "must be True or False.")

    def _require_count(self, key: str, least: int = 1) -> None:
        holds = is_whole(self.params.Get(key), least)
        self._require(holds, key, f"must be a whole number of at least {least}.")

    def _require_number(self, key: str, low: float, high: float) -> None:
        value = self.params.Get(key)
        holds = isinstance(value, numbers.Real) and low <= float(value) <= high
        self._require(holds, key, f"must be a number from {low} to {high}.")

    def _require_template(self, key: str, *kinds: type) -> None:
        holds = any(builds(self.params.Get(key), kind) for kind in kinds)
        names = " or ".join(kind.__name__ for kind in kinds)
        self._require(holds, key, f"must be the Params of a {names}.")

    def _pair(self, key: str) -> tuple[int, int]:
        value = self.params.Get(key)
        pair = tuple(value) if isinstance(value, Sequence) else (value, value)
        holds = len(pair) == 2 and all(is_whole(n, 1) for n in pair)
        self._require(holds, key, "must be two positive whole numbers, one for each axis.")
        return int(pair[0]), int(pair[1])
