"""Trains the streaming keyword spotter on a wake word, and counts what its generated C hears.

    python -m benchmarks.keywords DIR alexa

DIR has 16 kHz mono sound: words/<word>/ for each spoken word, and long recordings of talk and
music in train/ and test/. The rooms and the noise are made here, with none of the run's code.
"""

import argparse
import ctypes
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import scipy
import soundfile

from benchmarks.common import print_table

RATE = 16000
TURN, MINUTE = 4 * RATE, 60 * RATE
TRAINING_KEYWORDS, OF_EACH_OTHER_WORD = 37, 40
WORD_LEVEL = 0.06
PLACES = {"Near": (False, -60, 0), "Room": (True, -45, 0), "Far": (True, -45, -20)}
"""Whether each has echo, its noise in decibels of full scale, and then its gain in decibels."""


def read_all(folder: Path) -> list[np.ndarray]:
    return [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.iterdir())]


def noise(length: int, exponent: float, rng: np.random.Generator) -> np.ndarray:
    """Returns noise of RMS 1, whose power falls with this power of the frequency."""
    hertz = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 40)
    samples = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * hertz ** (-exponent / 2))
    return samples / samples.std()


def lay_out(sounds: Path, word: str, folder: Path) -> None:
    others = [path for path in sorted(sounds.glob("words/*")) if path.name != word]
    unknown = [x for path in others for x in read_all(path)[:OF_EACH_OTHER_WORD]]
    for talk in read_all(sounds / "train"):
        unknown += np.array_split(talk, max(1, round(len(talk) / MINUTE)))
    rng = np.random.default_rng(0)
    classes = {
        word: read_all(sounds / "words" / word)[:TRAINING_KEYWORDS],
        "_unknown_": unknown,
        "_background_noise_": [0.05 * noise(30 * RATE, exponent, rng) for exponent in range(3)],
    }
    for name, recordings in classes.items():
        (folder / name).mkdir(parents=True)
        for index, samples in enumerate(recordings):
            soundfile.write(folder / name / f"{index:03}.wav", samples.clip(-1, 1), RATE)


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)


def train(sounds: Path, word: str, work: Path, settings: Sequence[str]) -> Path:
    lay_out(sounds, word, work / "words")
    data = f"data.folder={work / 'words'}", f"data.sample_rate={RATE}"
    flags = ["-o", work / "run", "--set", *data, *settings]
    run("lingvo-lite", "train", "params/streaming_keywords.py", *flags)
    return work / "run/model.tflite"


def in_a_room(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds as much echo as there is direct sound, and keeps 200 to 6,000 Hz."""
    length = round(rng.uniform(0.3, 0.6) * RATE)
    response = rng.standard_normal(length) * np.geomspace(1, 1e-3, length)
    response /= np.linalg.norm(response)
    response[0] = 1
    microphone = scipy.signal.butter(2, [200, 6000], "band", fs=RATE, output="sos")
    response = scipy.signal.sosfilt(microphone, response / np.linalg.norm(response))
    return scipy.signal.oaconvolve(samples, response)[: len(samples)]


def reports(net: ctypes.CDLL, turns: Iterable[np.ndarray], place: str) -> list[int]:
    """Plays the turns as one stream, each in a room of its own. Returns the reports in each."""
    (has_echo, noise_db, gain_db), rng, counts = PLACES[place], np.random.default_rng(0), []
    pink = noise(MINUTE, 1, rng) * 10 ** (noise_db / 20)
    net.net_reset()
    for turn in turns:
        heard = (in_a_room(turn, rng) if has_echo else turn) + pink[: len(turn)]
        pcm = (heard * 10 ** (gain_db / 20) * 32768).round().clip(-32768, 32767).astype(np.int16)
        chunks = np.array_split(pcm, 8 * len(pcm) // RATE + 1)
        answers = (net.net_listen(x.ctypes.data_as(ctypes.c_void_p), len(x)) for x in chunks)
        counts.append(sum(answer >= 0 for answer in answers))
    return counts


def as_turn(word: np.ndarray) -> np.ndarray:
    """Gives a word a common level in its loudest third of a second, and silence around it."""
    power = scipy.ndimage.uniform_filter1d(word**2, RATE // 3).max()
    return np.pad(word * WORD_LEVEL / np.sqrt(power), (RATE // 4, TURN))[:TURN]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sounds", type=Path)
    parser.add_argument("word")
    parser.add_argument("--model", type=Path, help="measure this .tflite file, and train nothing")
    parser.add_argument("--set", nargs="+", default=[], help="as for train, such as seed=1")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        model = args.model or train(args.sounds, args.word, work, args.set)
        run("lingvo-lite", "generate-c", model, "-o", work)
        run("cc", "-std=c99", "-O3", "-shared", "-fPIC", work / "net.c", "-o", work / "net.so")
        net = ctypes.CDLL(str(work / "net.so"))
    words = list(map(as_turn, read_all(args.sounds / "words" / args.word)[TRAINING_KEYWORDS:]))
    talk = np.concatenate(read_all(args.sounds / "test"))
    minutes = np.split(talk, range(MINUTE, len(talk), MINUTE))
    rows = [
        (
            place,
            f"{np.count_nonzero(reports(net, words, place)) / len(words):.0%}",
            "" if place == "Far" else sum(reports(net, minutes, place)),
        )
        for place in PLACES
    ]
    print_table(
        ["Place", f"Heard of {len(words)}", f"False accepts in {len(minutes)} minutes"], rows
    )


if __name__ == "__main__":
    main()
