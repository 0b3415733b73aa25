"""Trains the streaming keyword spotter, and counts what its generated C hears.

    python -m benchmarks.keywords <recordings of the Free Spoken Digit Dataset>

The digits 0 to 5 are keywords, and 6 to 9 are unknown words. Recordings 0 to 4 are held out. The
streams are built here, with other noise than the training folder's, and none of the run's code.
"""

import argparse
import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common import print_table

RATE, TURN, CHUNK = 8000, 3 * 8000, 200
KEYWORDS = "012345"
Noise = Callable[[np.random.Generator, int], np.ndarray]


def coloured(exponent: float) -> Noise:
    """Returns noise whose power falls with this power of the frequency."""

    def make(rng: np.random.Generator, length: int) -> np.ndarray:
        hertz = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 20)
        return np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * hertz ** (-exponent / 2))

    return make


def hum(rng: np.random.Generator, length: int) -> np.ndarray:
    phase = 2 * np.pi * 50 * np.arange(length) / RATE
    tones = sum(np.sin(n * phase + rng.uniform(0, 7)) / n for n in range(1, 12))
    return tones + 0.2 * rng.standard_normal(length)


def gusts(rng: np.random.Generator, length: int) -> np.ndarray:
    phase = 2 * np.pi * rng.uniform(0.5, 3) * np.arange(length) / RATE
    return coloured(1.5)(rng, length) * (1 + 0.8 * np.sin(phase))


TRAINING_NOISES = {"white": coloured(0), "pink": coloured(1), "brown": coloured(2)}
STREAM_NOISES = {**TRAINING_NOISES, "blue": coloured(-1), "hum": hum, "gusts": gusts}


def at_level(samples: np.ndarray, level: float) -> np.ndarray:
    return samples * level / samples.std()


def lay_out(recordings: Path, folder: Path) -> None:
    for path in recordings.glob("*.wav"):
        home = folder / (path.name[0] if path.name[0] in KEYWORDS else "_unknown_")
        home.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, home)
    (home := folder / "_background_noise_").mkdir(exist_ok=True)
    for name, make in TRAINING_NOISES.items():
        samples = at_level(make(np.random.default_rng(0), 30 * RATE), 0.05)
        soundfile.write(home / f"{name}.wav", samples, RATE)


def build(work: Path, settings: Sequence[str]) -> None:
    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), check=True)

    data = f"data.folder={work / 'words'}", "data.test_pattern=_[0-4][.]wav"
    flags = ["-o", work / "run", "--set", *data, *settings]
    run("lingvo-lite", "train", "params/streaming_keywords.py", *flags)
    run("lingvo-lite", "generate-c", work / "run/model.tflite", "-o", work / "c")
    run("cc", "-std=c99", "-O2", "-shared", "-fPIC", work / "c/net.c", "-o", work / "net.so", "-lm")


def score(
    net: ctypes.CDLL, words: Sequence[Path], noise: Noise, gain_db: float, seed: int
) -> tuple[int, int]:
    """Returns the hits and the false accepts in one stream, which has each word once."""
    rng, labels = np.random.default_rng(seed), (ctypes.c_char_p * 8).in_dll(net, "net_labels")
    hits = reports = 0
    net.net_reset()
    for index in rng.permutation(len(words)):
        word, start = soundfile.read(words[index])[0], rng.integers(RATE // 4, RATE * 3 // 4)
        turn = at_level(noise(rng, TURN), word.std() * 10 ** (-rng.uniform(20, 35) / 20))
        turn[start : start + len(word)] += word[: TURN - start]
        pcm = (turn * 10 ** (gain_db / 20) * 32768).round().clip(-32768, 32767).astype(np.int16)
        answers = [
            net.net_listen(chunk.ctypes.data_as(ctypes.c_void_p), CHUNK)
            for chunk in pcm.reshape(-1, CHUNK)
        ]
        reports += sum(answer >= 0 for answer in answers)
        heard = [labels[answer].decode() for answer in answers[start // CHUNK :] if answer >= 0]
        hits += words[index].name[0] in heard
    return hits, reports - hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--work", type=Path, help="a folder that keeps the run and the C")
    parser.add_argument("--set", nargs="+", default=[], help="as for train, such as seed=1")
    args = parser.parse_args()
    words = sorted(args.recordings.glob("*_[0-4].wav"))
    keywords = sum(path.name[0] in KEYWORDS for path in words)
    streams = [(name, 0) for name in STREAM_NOISES] + [("pink", -10), ("pink", 10)]
    with tempfile.TemporaryDirectory() as scratch:
        work = (args.work or Path(scratch)).resolve()
        lay_out(args.recordings, work / "words")
        build(work, args.set)
        net = ctypes.CDLL(str(work / "net.so"))
        rows = [
            (name, gain_db, *score(net, words, STREAM_NOISES[name], gain_db, seed))
            for seed, (name, gain_db) in enumerate(streams, 1)
        ]
    print_table(["Noise", "Gain, dB", f"Hits of {keywords}", "False accepts"], rows)


if __name__ == "__main__":
    main()
