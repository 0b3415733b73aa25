"""Examples that come as whole arrays."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from lingvo_lite import files, hyperparams, model_files
from lingvo_lite.training.data import Data, Splits, define_test_share, hold_out


class _Arrays(Data):
    def _from_pairs(self, pairs: list[Any], seed: int) -> Splits:
        """Takes an `(x, y)` for training and one for testing, or a single pair to split."""
        inputs, labels = [], []
        for x, y in pairs:
            y = y.argmax(-1) if y.ndim == 2 and y.shape[1] > 1 else y.ravel()
            if x.ndim < 2 or len(x) != len(y) or x.shape[1:] != pairs[0][0].shape[1:]:
                self._fail(
                    f"inputs of shape {x.shape} do not go with labels of shape {y.shape}. Give a "
                    "label for each example, and training and test inputs of one shape."
                )
            if y.dtype.kind == "f" and (y != y.round()).any():
                self._fail(f"the label {y[y != y.round()][0]} is no class. Use indices or names.")
            inputs.append(x[..., None] if x.ndim == 3 else x)
            labels.append(y.astype(int) if y.dtype.kind == "f" else y)
        if len({x.dtype == np.uint8 for x in inputs}) > 1:
            self._fail("only some inputs are uint8, and would be scaled. Give all in one type.")
        y = np.concatenate(labels)
        is_divided = len(pairs) == 2
        is_test = (
            np.arange(len(y)) >= len(labels[0]) if is_divided else hold_out(y, self._test_share())
        )
        return self._from_arrays(np.concatenate(inputs), y, is_test, seed)

    def _test_share(self) -> float:
        self._require_number("test_share", 0, 1)
        return float(self.params.test_share)


class Npz(_Arrays):
    """An `.npz` file with `x_train`, `y_train`, `x_test` and `y_test`, or with `x` and `y`.

    Labels are indices, names or one-hot vectors. Inputs of two axes get a channel axis, and uint8
    ones are scaled to 0..1.
    """

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("path", "", "The .npz file.")
        define_test_share(p)
        return p

    def load(self, seed: int = 0) -> Splits:
        self._require(self.params.path, "path", "must name the .npz file.")
        loaded = model_files.load_arrays(self.params.path)
        arrays = {k.lower(): v for k, v in loaded.items()} if isinstance(loaded, dict) else {}
        for parts in (("_train", "_test"), ("_train",), ("",)):
            if all(side + part in arrays for part in parts for side in "xy"):
                pairs = [(arrays[f"x{part}"], arrays[f"y{part}"]) for part in parts]
                return self._from_pairs(pairs, seed)
        self._fail(
            f"'{self.params.path}' has the arrays {list(arrays)}. Name them x_train, y_train, "
            "x_test and y_test, or x and y."
        )


class Digits(_Arrays):
    """The 1,797 handwritten 8x8 digits of UCI that come with scikit-learn, scaled to 0..1."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        define_test_share(p)
        return p

    def load(self, seed: int = 0) -> Splits:
        try:
            from sklearn import datasets
        except ImportError:
            self._fail("scikit-learn is not installed. Run: pip install scikit-learn")
        digits = datasets.load_digits()
        return self._from_pairs([(digits.images / 16, digits.target)], seed)


class FashionMnist(_Arrays):
    """Zalando Research's 28x28 pictures of clothes, scaled to 0..1."""

    @classmethod
    def Params(cls) -> hyperparams.Params:
        p = super().Params()
        p.Define("folder", "", "Holds the four IDX files, gzipped or not. Empty downloads them.")
        return p

    def load(self, seed: int = 0) -> Splits:
        if self.params.folder:
            pairs = [
                (self._idx(f"{part}-images", 3), self._idx(f"{part}-labels", 1))
                for part in ("train", "t10k")
            ]
            return self._from_pairs(pairs, seed)
        try:
            pairs = list(keras.datasets.fashion_mnist.load_data())
        except Exception as error:  # Keras raises a bare Exception for a failed download.
            if type(error) is not Exception and not isinstance(error, OSError | EOFError):
                raise
            self._fail(f"{error}. Without a network, set data.folder to a folder of IDX files.")
        return self._from_pairs(pairs, seed)

    def _idx(self, stem: str, rank: int) -> np.ndarray:
        found = sorted(Path(self.params.folder).expanduser().glob(f"{stem}[-.]idx{rank}-ubyte*"))
        self._require(found, "folder", f"lacks {stem}-idx{rank}-ubyte or its .gz file.")
        content = files.read(found[0])
        try:
            content = gzip.decompress(content) if found[0].suffix == ".gz" else content
            shape = np.frombuffer(content, ">u4", rank, offset=4)
            return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            self._fail(f"'{found[0]}' is no whole IDX file: {error}. Fetch it again.")
