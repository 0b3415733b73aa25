"""An experiment as Params: data, model and schedule, from training to a checked file."""

from lingvo_lite.training.arrays import Digits, FashionMnist, Npz
from lingvo_lite.training.datasets import Datasets
from lingvo_lite.training.experiment import Experiment
from lingvo_lite.training.folders import ImageFolder
from lingvo_lite.training.sensor_logs import CsvFolder
from lingvo_lite.training.sounds import WavFolder

__all__ = [
    "CsvFolder",
    "Datasets",
    "Digits",
    "Experiment",
    "FashionMnist",
    "ImageFolder",
    "Npz",
    "WavFolder",
]
