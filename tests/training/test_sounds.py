"""Folders of sound, from their files to C that hears."""

import json
import re
import subprocess

import numpy as np
import pytest

import lingvo_lite as ll
from lingvo_lite.sound import threshold
from lingvo_lite.sound.record import SoundRecord
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.training.tasks import class_weights, keywords
from tests.sound.words import GLIDES, RATE, fill, glide, hiss, write


def source(folder, **settings):
    p = ll.training.WavFolder.Params().Set(folder=str(folder), sample_rate=RATE, frames=20)
    return p.Set(**settings)


def load(folder, validation_share=0.0, **settings):
    return source(folder, **settings).Instantiate().load(0, validation_share)


def arrays(dataset):
    return next(dataset.batch(999).as_numpy_iterator())


def test_sounds_are_labelled_by_name_and_split_by_pattern(tmp_path):
    for index in range(3):
        write(tmp_path / f"all/low_{index}.flac", glide(200, 200 + index, rate=44100), 44100)
        write(tmp_path / f"all/high_{index}.WAV", glide(3000, 3000 + index))
    (tmp_path / "all/._low_0.wav").write_text("left by a Mac")
    (tmp_path / "all/low_9.wav").write_text("no sound")
    with pytest.warns(UserWarning, match="low_9.wav.*not decodable"):
        splits = load(tmp_path, test_pattern="_0")
    assert (splits.classes, splits.input_shape) == (["high", "low"], (20, 20, 1))
    assert splits.counts == {"train": [2, 2], "test": [1, 1]}
    x, y = arrays(splits.test)
    loudest_band = x[:, 5, :, 0].argmax(1)
    assert loudest_band[y == 0] > 15 and loudest_band[y == 1] < 4
    assert np.allclose(x[:, -1], 0, atol=1e-4)  # Silence fills the rest.
    assert "no _background_noise_ folder" in str(splits) and "no _unknown_ folder" in str(splits)
    read = source(tmp_path).Instantiate().read(tmp_path / "all/low_0.flac")
    np.testing.assert_array_equal(x[y == 1][0], read)


def test_speech_commands_lists_choose_the_splits_and_noise_supplies_silence(tmp_path):
    fill(tmp_path, 6)
    (tmp_path / "testing_list.txt").write_text("up/0.wav\nup/1.wav\ndown/0.wav\ndown/1.wav\n")
    (tmp_path / "validation_list.txt").write_text("up/2.wav\ndown/2.wav\n_unknown_/2.wav\n")
    splits = load(tmp_path)
    assert splits.classes == ["_silence_", "_unknown_", "down", "up"]
    assert splits.counts == {"train": [3, 5, 3, 3], "validation": [1] * 4, "test": [2, 0, 2, 2]}
    assert splits.record.detector.keywords == (2, 3)
    assert ["no long recordings" in note for note in splits.notes] == [True]
    # The splits share out the noise, so that none hears another's.
    noises = [splits.corpora[split].noises[0].samples() for split in splits.counts]
    np.testing.assert_allclose(np.concatenate(noises), hiss(10), atol=1e-4)


def test_classes_that_are_no_keywords_become_unknown(tmp_path):
    fill(tmp_path, 5)
    splits = load(tmp_path, keywords=["up"])
    assert splits.classes == ["_silence_", "_unknown_", "up"]
    assert splits.counts["train"] == [4, 8, 4]
    with pytest.raises(ValueError, match=r"'dwon', which is no class.*down"):
        load(tmp_path, keywords=["dwon"])


def test_a_speaker_stays_in_one_split(tmp_path):
    # The length of a recording tells its speaker.
    for speaker in range(10):
        for word in ("up", "down"):
            for take in range(2):
                samples = glide(*np.add(GLIDES[word], take), seconds=0.1 + speaker / 100)
                write(tmp_path / f"{word}/{speaker:08x}_nohash_{take}.wav", samples)
    corpora = load(tmp_path, 0.25).corpora.values()
    speakers = [{example.clip.length for example in corpus.examples} for corpus in corpora]
    assert list(map(len, speakers)) == [6, 2, 2]


def test_only_training_clips_vary_and_the_seed_decides_how(tmp_path):
    fill(tmp_path, 5)
    splits, plain = load(tmp_path), load(tmp_path, vary=False)
    first, second = arrays(splits.train)[0], arrays(splits.train)[0]
    assert not set(first.sum((1, 2, 3))) & set(second.sum((1, 2, 3))) - {0}
    np.testing.assert_array_equal(arrays(load(tmp_path).train)[0], first)
    np.testing.assert_array_equal(arrays(splits.test)[0], arrays(plain.test)[0])
    assert len({np.sort(arrays(plain.train)[0], None).tobytes() for _ in range(2)}) == 1


def test_one_long_recording_is_shared_out_by_time(tmp_path):
    fill(tmp_path, 10)
    talk = hiss(70, 0.1)
    write(tmp_path / "_unknown_/talk.wav", talk)
    write(tmp_path / "_unknown_/padded.wav", np.pad(glide(900, 900), 5000))
    splits = load(tmp_path, 0.2)
    passages = [[x.clip.samples() for x in corpus.passages] for corpus in splits.corpora.values()]
    assert [len(each) for each in passages] == [13, 4, 4]
    assert "test split has the ends of long recordings" in str(splits)
    # The held-out splits have the end, and the padded word is no long recording.
    heard = [*passages[0], *passages[1][::-1], *passages[2][::-1]]
    np.testing.assert_allclose(np.concatenate(heard), talk, atol=1e-4)


def test_batches_are_balanced_once(tmp_path):
    fill(tmp_path, 5)
    write(tmp_path / "_unknown_/talk.wav", hiss(100, 0.1))
    balanced, plain = load(tmp_path), load(tmp_path, balance=False)
    assert (
        np.mean(arrays(plain.train)[1] >= 2) < 0.05
        and np.mean(arrays(balanced.train)[1] >= 2) > 0.25
    )
    assert class_weights.resolve("balanced", balanced) is None
    assert class_weights.resolve("balanced", plain)[2] > 5


def test_an_offset_in_a_short_file_changes_no_feature(tmp_path):
    word, reader = glide(300, 900) + hiss(0.2), source(tmp_path).Instantiate()
    files = [write(tmp_path / f"{offset}.wav", word + offset) for offset in (0, 0.25)]
    np.testing.assert_allclose(*map(reader.read, files), atol=0.02)


@pytest.mark.parametrize(
    "setting",
    [
        {"snr_db": 10},
        {"snr_db": (30, 10)},
        {"keywords": "up"},
        {"speed_change": 2},
        {"vary": "no"},
        {"features": "mfcc"},
        {"gain_db": -3},
        {"false_accepts_an_hour": 0},
        {"mined_share": 1},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        source("", **setting).Instantiate()


def experiment(folder):
    fill(folder / "words", 20)
    conv = ll.layers.Conv2DLayer.Params().Set(name="conv", padding="VALID", batch_norm=False)
    layers = [
        conv.Set(filter_shape=(3, 20, None, 16)),
        ll.layers.PoolingLayer.Params().Set(name="mean", pooling_type="AVG", global_pooling=True),
        ll.layers.InnerProductLayer.Params().Set(name="logits"),
    ]
    model = ll.models.Sequence.Params().Set(name="net", layers=layers)
    p = ll.training.Experiment.Params().Set(data=source(folder / "words"), model=model)
    return p.Set(epochs=25, batch_size=8, learning_rate=0.05, stream_frames=2)


def test_a_run_ends_with_c_that_hears(command, tmp_path, monkeypatch):
    judged, choose = [], threshold.by_cost
    monkeypatch.setattr(
        threshold, "by_cost", lambda *given: judged.append(given[0]) or choose(*given)
    )
    (tmp_path / "mine.txt").write_text(experiment(tmp_path).ToText())
    result = json.loads(command("train", tmp_path / "mine.txt", "-o", tmp_path, "--json"))
    heard = result["stream_metrics"]
    assert (heard["hits"], heard["keywords"], heard["false_accepts"]) == (8, 8, 0)
    # The threshold saw only the four validation keywords.
    assert [max(tally.hits for tally in sweep) for sweep in judged] == [4]
    record = SoundRecord.of(ModelFile.read(tmp_path / "model.tflite"))
    assert record.detector.threshold == heard["threshold"] == choose(judged[0], 3)
    assert (tmp_path / "listening.png").read_bytes().startswith(b"\x89PNG")

    ll.generate_c(tmp_path / "model.tflite", tmp_path)
    words = [np.pad(glide(*GLIDES[word]), 4000) for word in ("down", "_unknown_", "up")]
    write(tmp_path / "said.wav", np.concatenate(words) + hiss(3.6, 0.005))
    subprocess.run(["gcc", "net.c", "examples/net_wav.c", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out", "said.wav"], cwd=tmp_path, text=True)
    assert re.findall(r"(\d)\.\d+ s: (\w+)", printed) in (
        [("0", "down"), (second, "up")] for second in "23"
    )


def test_listening_takes_its_share_of_a_budget_before_training(tmp_path):
    p = experiment(tmp_path).Set(**{"budget.ram_bytes": 2000, "budget.macs": 50})
    splits = p.data.Instantiate().load()
    limits = keywords.limits_of_the_model(p.budget.Instantiate(), splits, 2)
    # A frame of samples alone takes 512 bytes.
    assert limits["macs"] == 50 and 1000 < limits["ram_bytes"] < 2000 - 512
    with pytest.raises(ValueError, match="ram_bytes=500 leaves nothing for the model"):
        p.Set(**{"budget.ram_bytes": 500}).Instantiate().run(tmp_path)
