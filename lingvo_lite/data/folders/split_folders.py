"""Recognizes the folders that hold the training, validation and test files."""

import collections
import re
from collections.abc import Iterable

from lingvo_lite.data.division import TEST, TRAIN, VALIDATION

Folders = tuple[str, ...]
"""The names of the folders from the root down to a file."""

UNLABELLED = "unlabelled"
_WORDS = {
    TRAIN: ("train", "training", "trainval"),
    VALIDATION: ("val", "valid", "validate", "validation", "validating", "dev", "development"),
    TEST: ("test", "tests", "testing", "eval", "evaluation", "holdout", "heldout"),
    UNLABELLED: ("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"),
}
_FILLERS = "set|split|data|dataset|files|images|imgs|audio|logs"


def _words(name: str) -> list[str]:
    """Returns the words of a name like seg_train, TestSet or val2017, without the fillers."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"(h[eo]ld)[\W_]out", r"\1out", spaced))
    return [stem for word in words if (stem := re.sub(f"({_FILLERS})$", "", word))]


def split_named(name: str) -> str | None:
    """Returns the split that a folder's name mentions, if it mentions just one."""
    found = [split for split, words in _WORDS.items() if set(words) & set(_words(name))]
    return found[0] if len(found) == 1 else None


def is_only_a_split(name: str) -> bool:
    """Whether a name says a split and nothing else, as test_images does and test_tube does not."""
    return bool(split_named(name)) and len(_words(name)) == 1


class SplitFolders:
    """Tells a split's folder from a class that has such a name, as `train` beside `car` has."""

    def __init__(self, paths: Iterable[Folders], outer_is_class: bool) -> None:
        self._outer_is_class = outer_is_class
        self._children: dict[Folders, set[str]] = collections.defaultdict(set)
        for folders in paths:
            for depth, name in enumerate(folders):
                self._children[folders[:depth]].add(name)

    def separate(self, folders: Folders) -> tuple[str | None, Folders]:
        """Returns the split that these folders name, or None, and the other folders."""
        for depth, name in enumerate(folders):
            if (split := split_named(name)) and self._is_split(folders[: depth + 1]):
                inner, rest = self._separate_again(folders, depth + 1)
                return inner or split, folders[:depth] + rest
        return None, folders

    def _separate_again(self, folders: Folders, depth: int) -> tuple[str | None, Folders]:
        """Handles a split's folder that is divided again, as in train/train and train/val."""
        siblings = self._children[folders[:depth]]
        if depth < len(folders) and self._is_divided(siblings) and all(map(split_named, siblings)):
            return split_named(folders[depth]), folders[depth + 1 :]
        return None, folders[depth:]

    def _is_divided(self, names: set[str]) -> bool:
        splits = set(map(split_named, names))
        return TRAIN in splits and bool(splits & {VALIDATION, TEST})

    def _is_split(self, path: Folders) -> bool:
        name, siblings = path[-1], self._children[path[:-1]]
        has_folders, is_plain = bool(self._children[path]), is_only_a_split(name)
        if self._is_divided(siblings):
            named_plainly = {sibling for sibling in siblings if is_only_a_split(sibling)}
            return has_folders or self._is_divided(named_plainly) or all(map(split_named, siblings))
        if len(path) == 1 and self._outer_is_class:
            return False
        if split_named(name) == TRAIN:
            return is_plain and (has_folders or len(siblings) == 1)
        return has_folders or (is_plain and len(siblings) == 1)
