"""No copy, subject or code for the label connects a held-out split with training."""

import itertools
import runpy
from pathlib import Path, PurePath

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from PIL import Image

import lingvo_lite as ll
from lingvo_lite.data.folders import subjects
from tests.helpers import noise
from tests.sound import words

RANDOM = np.random.default_rng(0)


def load(cls, validation_share=0.1, **settings):
    return cls.Params().Set(**settings).Instantiate().load(0, validation_share)


def apart(splits, identify=np.ndarray.tobytes, passes=1):
    """Returns what each split holds, after checking that no two share any of it."""
    parts = [part for part in (splits.train, splits.validation, splits.test) if part is not None]
    found = [
        {identify(x) for _ in range(passes) for x, _ in part.as_numpy_iterator()} for part in parts
    ]
    assert all(found) and not any(a & b for a, b in itertools.combinations(found, 2))
    return found


def npz(folder, **arrays):
    np.savez(folder / "d.npz", **arrays)
    return load(ll.training.Npz, path=folder / "d.npz")


def test_repeated_rows_stay_in_one_split(tmp_path):
    splits = npz(tmp_path, x=np.tile(noise(100, 8), (3, 1)), y=np.arange(300) % 2)
    assert list(map(len, apart(splits))) == [72, 8, 20]
    assert splits.sizes == {"train": 216, "validation": 24, "test": 60}


def test_given_arrays_lose_their_copies_of_held_out_rows(tmp_path):
    x, y = noise(60, 4), np.arange(60) % 2
    given = {"train": slice(50), "val": slice(40, 55), "test": slice(45, 60)}
    arrays = {
        f"{n}_{split}": a[rows]
        for split, rows in given.items()
        for n, a in zip("xy", (x, y), strict=True)
    }
    splits = npz(tmp_path, **arrays)
    assert list(map(len, apart(splits))) == [40, 5, 15]
    assert "Skipped 15 (a copy of a test example)" in str(splits)


def test_a_class_of_one_input_is_trained_on_and_not_tested(tmp_path):
    y = np.arange(40) % 2
    x = noise(40, 4) * y[:, None]
    splits = npz(tmp_path, x_train=x[:30], y_train=y[:30], x_test=x[30:], y_test=y[30:])
    assert apart(splits) and (splits.counts["train"][0], splits.counts["test"]) == (15, [0, 5])


def test_testing_on_the_training_arrays_is_refused(tmp_path):
    x, y = noise(20, 4), np.arange(20) % 2
    with pytest.raises(ValueError, match=r"every test example is a copy.*or none"):
        npz(tmp_path, x_train=x, y_train=y, x_test=x, y_test=y)
    assert apart(npz(tmp_path, x_train=x, y_train=y))


def test_arrays_that_hold_their_label_are_refused(tmp_path):
    y = np.arange(60) % 3
    x = np.c_[noise(60, 2), np.eye(3)[y]]
    with pytest.raises(ValueError, match=r"columns \[2, 3, 4\] .* give the label away"):
        npz(tmp_path, x=x, y=y)
    examples = tf.data.Dataset.from_tensor_slices((x, y))
    with pytest.raises(ValueError, match="give the label away"):
        load(ll.training.Datasets, train=examples.skip(9), test=examples.take(9))
    assert npz(tmp_path, x=np.delete(x, [2, 3, 4], axis=-1), y=y).input_shape == (2,)
    assert npz(tmp_path, x=x + noise(60, 5) / 100, y=y).input_shape == (5,)


def examples():
    return tf.data.Dataset.from_tensor_slices((noise(100, 3), np.arange(100) % 2))


@pytest.mark.parametrize("has_validation", [False, True])
def test_a_reshuffled_take_and_skip_is_divided_once(has_validation):
    def divided(seed):
        mixed = examples().shuffle(100, seed).batch(10)
        given = {"train": mixed.skip(2), "test": mixed.take(2)}
        if has_validation:
            given |= {"train": mixed.skip(3), "validation": mixed.skip(2).take(1)}
        return apart(load(ll.training.Datasets, **given), passes=2)

    found = divided(1)
    assert (sum(map(len, found)), len(found[2])) == (100, 20) and found == divided(2)


def test_no_later_pass_brings_a_test_example_into_training():
    train = examples().shuffle(100, 0).skip(50)
    splits = load(ll.training.Datasets, train=train, test=examples().take(20))
    assert len(apart(splits, passes=4)[0]) > 60


def test_a_reshuffle_that_augmentation_hides_is_refused():
    def divided(mixed):
        tf.random.set_seed(0)
        train = mixed.skip(20).map(lambda x, y: (x + tf.random.normal([3]), y))
        return load(ll.training.Datasets, train=train, test=mixed.take(20))

    with pytest.raises(ValueError, match="reshuffle_each_iteration=False"):
        divided(examples().shuffle(100, 0))
    assert divided(examples().shuffle(100, 0, reshuffle_each_iteration=False)).train_size == 80


def picture(path, gray):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), gray).save(path)


def test_a_picture_in_another_format_is_a_copy(tmp_path):
    for gray, suffix in itertools.product(range(20), ("png", "bmp")):
        picture(tmp_path / f"{gray % 2}/{gray}.{suffix}", gray)
    splits = load(ll.training.ImageFolder, folder=tmp_path, size=(2, 2))
    assert list(map(len, apart(splits))) == [14, 2, 4] and not splits.skipped


def people(root, path_of, count=6):
    """Writes pictures whose gray, divided by 10, is their subject."""
    for who, label, take in np.ndindex(count, 2, 3):
        picture(root / path_of(who, "ab"[label], take), 10 * who + 3 * label + take)


def held_people(root, **settings):
    splits = load(ll.training.ImageFolder, folder=root, size=(1, 1), **settings)
    return apart(splits, lambda x: round(x.max() * 255) // 10)


@pytest.mark.parametrize(("count", "sizes"), [(6, [4, 1, 1]), (3, [2, 1]), (2, [1, 1])])
def test_subject_folders_are_held_out_whole(tmp_path, count, sizes):
    people(tmp_path, lambda who, label, take: f"{'uvwxyz'[who]}/{label}/{take}.png", count)
    assert list(map(len, held_people(tmp_path, class_folder="inner"))) == sizes


def test_a_subject_of_the_test_folder_is_not_trained_on(tmp_path):
    def path(who, label, take):
        return f"{'test' if who == 5 and take else 'train'}/{label}/subject{who}_{take}.png"

    people(tmp_path, path)
    assert held_people(tmp_path)[2] == {5}


def test_a_test_folder_with_every_subject_is_refused(tmp_path):
    people(
        tmp_path, lambda w, label, take: f"{'train' if take else 'test'}/{label}/user{w}_{take}.png"
    )
    with pytest.raises(ValueError, match=r"in both training and test.*by_subject=False"):
        held_people(tmp_path)
    splits = load(ll.training.ImageFolder, 0, folder=tmp_path, by_subject=False)
    assert splits.sizes == {"train": 24, "test": 12}


def test_subjects_that_are_the_classes_are_divided_by_file(tmp_path):
    people(tmp_path, lambda who, label, take: f"user{who}/user{who}_{label}{take}.png", 3)
    assert load(ll.training.ImageFolder, 0, folder=tmp_path).counts["test"] == [1, 1, 1]


@pytest.mark.parametrize(
    ("pattern", "has_subjects"),
    [
        ("{word}/{name}_nohash_{take}.wav", True),
        ("{word}/{name}_{take}.wav", True),
        ("{word}/{name}{take}.wav", True),
        ("{word}_{name}_{take}.wav", True),
        ("{word}/mic-{name}-{word} ({take}).wav", True),
        ("{word}/{word}_0{number}_{take}.wav", True),
        ("{word}/S0{number}_take{take}.wav", True),
        ("{word}/{take}_Speaker-{number}.wav", True),
        ("train/{word}/{name}/{take}.wav", True),
        ("{word}/{word}_{number}{take}.wav", False),
        ("{word}/rec{number}_take{take}.wav", False),
        ("{word}/2024-0{number}-1{take}.wav", False),
    ],
)
def test_a_path_tells_its_subject(pattern, has_subjects):
    cases = list(itertools.product(("up", "down"), enumerate(("ann", "bob", "cy")), range(3)))
    paths = [pattern.format(word=w, number=n, name=name, take=t) for w, (n, name), t in cases]
    found = subjects.in_paths(list(map(PurePath, paths)), [case[:1] for case in cases], True)
    pairs = {(case[1], who) for case, who in zip(cases, found, strict=True)}
    assert len(pairs) == 3 and len(set(found) - {""}) == 3 * has_subjects


def test_the_keyword_example_trains_on_most_speakers(tmp_path):
    for who, word, take in itertools.product(range(6), ("up", "down"), range(2)):
        samples = words.glide(*np.add(words.GLIDES[word], take), seconds=0.1 + who / 100)
        words.write(tmp_path / f"{word}_{'uvwxyz'[who]}_{take}.wav", samples)
    example = runpy.run_path(Path(__file__).parents[2] / "params/keywords.py")["experiment"]()
    corpora = example.data.Set(folder=tmp_path).Instantiate().load(0, 0.1).corpora.values()
    assert [len({x.clip.length for x in corpus.examples}) for corpus in corpora] == [4, 1, 1]


def test_copies_of_sounds_and_of_noise_stay_in_one_split(tmp_path):
    words.fill(tmp_path / "train", 3)
    original = soundfile.read(tmp_path / "train/up/0.wav", dtype="int16")[0]
    words.write(tmp_path / "test/up/copy.flac", np.pad(original, 9))
    words.write(tmp_path / "test/_background_noise_/copy.wav", words.hiss(10))
    splits = load(ll.training.WavFolder, 0, folder=tmp_path, sample_rate=words.RATE)
    assert list(splits.skipped) == [(tmp_path / "train/up/0.wav", "a copy of a test file")]
    noises = [noise.samples() for corpus in splits.corpora.values() for noise in corpus.noises]
    np.testing.assert_allclose(np.concatenate(noises), words.hiss(10), atol=1e-4)


def log(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = zip(*np.broadcast_arrays(*columns.values()), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))


def logs(root, **settings):
    return load(ll.training.CsvFolder, folder=root, window=10, standardize=False, **settings)


def signal(level=0, rows=40):
    return level + RANDOM.random(rows)


@pytest.mark.parametrize("name", ["subject", "User ID", "participant_no"])
def test_a_subject_column_keeps_its_subjects_apart(tmp_path, name):
    for who, label, take in np.ndindex(5, 2, 2):
        log(tmp_path / f"{label}/{who}{take}.csv", x=signal(who), **{name: who})
    splits = logs(tmp_path)
    assert list(map(len, apart(splits, lambda x: int(x.min())))) == [3, 1, 1]
    assert splits.input_shape == (10, 1)


def test_one_log_of_several_subjects_is_divided_between_them(tmp_path):
    who, labels = np.repeat(range(5), 50), np.resize(np.repeat(["a", "b", "b", "a"], 25), 250)
    log(
        tmp_path / "all.csv",
        user=np.char.add("p", who.astype(str)),
        activity=labels,
        x=signal(who, 250),
    )
    splits = logs(tmp_path)
    assert list(map(len, apart(splits, lambda x: frozenset(x.astype(int).flat)))) == [3, 1, 1]
    assert sum(splits.sizes.values()) == 40


def test_a_trimmed_copy_of_a_log_stays_with_it(tmp_path):
    for number in range(20):
        x = signal(number)
        log(tmp_path / f"{number % 2}/{number}.csv", x=x)
        log(tmp_path / f"{number % 2}/{number + 20}.csv", time=range(23), x=x[7:30])
    assert list(map(len, apart(logs(tmp_path), lambda x: int(x.min())))) == [14, 2, 4]


def inputs(splits):
    return [line.split(",")[0] for line in splits.run_files["columns.csv"].split()[1:]]


@pytest.mark.parametrize("in_folders", [False, True])
def test_codes_for_the_class_are_no_inputs_but_a_telling_sensor_is(tmp_path, in_folders):
    for number in range(24):
        k = number % 3
        codes = {"code": 7 - k, "is_b": int(k == 1), "kind": 10 * k + number % 2}
        columns = {"x": signal(100 * k), "counts": signal(100 * k).round(), "volts": 3, **codes}
        if in_folders:
            log(tmp_path / f"{'abc'[k]}/{number}.csv", **columns)
        else:
            log(tmp_path / f"{number}.csv", **columns, label="abc"[k])
    splits = logs(tmp_path)
    assert inputs(splits) == ["x", "counts", "volts"] and splits.input_shape == (10, 3)
    assert inputs(logs(tmp_path, columns=["x", "code"])) == ["x", "code"]


def test_other_targets_are_not_restated_either(tmp_path):
    for number in range(10):
        celsius, (a, b) = signal(20), RANDOM.integers(2, size=(2, 40))
        near = celsius + signal() / 10
        log(tmp_path / f"values/{number}.csv", near=near, f=celsius * 1.8 + 32, c=celsius)
        log(tmp_path / f"labels/{number}.csv", x=signal(a), bits=a + 2 * b, off=1 - a, a=a, b=b)
    assert inputs(logs(tmp_path / "values", task="values", label_columns=["c"])) == ["near"]
    assert inputs(logs(tmp_path / "labels", task="labels", label_columns=["a", "b"])) == ["x"]


def test_a_clock_under_any_name_is_no_input(tmp_path):
    for number in range(10):
        log(tmp_path / f"{number // 5}/{number}.csv", zeit=np.arange(40) + 99 * number, x=signal())
    assert inputs(logs(tmp_path)) == ["x"]


def test_classes_that_are_one_repeated_input_each_are_refused(tmp_path):
    with pytest.raises(ValueError, match="0 to test on.*copies stay in one split"):
        npz(tmp_path, x=np.tile(noise(2, 4), (10, 1)), y=[0, 1] * 10)
    # With the same input in both classes, there is no answer to remember.
    assert npz(tmp_path, x=np.ones((20, 4)), y=[0, 1] * 10).sizes["test"] == 4
