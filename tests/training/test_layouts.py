"""Which class and split a folder's layout gives each file, and what a run says about it."""

import collections
import re
import unicodedata

import numpy as np
import pytest
from PIL import Image

import lingvo_lite as ll
from lingvo_lite.data.folders import layout
from lingvo_lite.training.sources import store

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def fill(root, folders, count=2):
    """Writes pictures of one gray each, and returns their paths in the order of those grays."""
    paths = [
        root / (f"{folder}{index}.png" if folder.endswith("_") else f"{folder}/{index}.png")
        for folder in folders.split()
        for index in range(count)
    ]
    for gray, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), gray).save(path)
    return paths


def load(root, seed=0, validation_share=0.0, **settings):
    source = ll.training.ImageFolder.Params().Set(folder=root, size=(1, 1), **settings)
    return source.Instantiate().load(seed, validation_share)


def grays(examples):
    return [(round(x.max() * 255), y) for x, y in examples.as_numpy_iterator()]


def scanned(root, pattern=None, class_folder="auto"):
    """Returns `split:class` by path."""
    found = layout.scan(root, [".png"], pattern and re.compile(pattern), class_folder)
    return {file.path: f"{file.split}:{file.label}" for file in found.files}


SPLIT = "train:a train:b test:a test:b"


@pytest.mark.parametrize(
    ("folders", "settings", "meaning"),
    [
        ("a b", {}, "train:a train:b"),
        ("a_ b_", {}, "train:a train:b"),
        ("a/day1 a/day2 b", {}, "train:a train:a train:b"),
        ("a/images b/images", {}, "train:a train:b"),
        ("a/x a/y b/x b/y", {"class_folder": "outer"}, "train:a train:a train:b train:b"),
        ("x/a x/b y/a y/b", {"class_folder": "inner"}, "train:a train:b train:a train:b"),
        ("ann/a ann/b bob/a bob/b", {"pattern": "bob"}, SPLIT),
        ("data/train/a data/train/b data/test/a data/test/b", {}, SPLIT),
        ("Training/a Training/b TestSet/A TestSet/B", {}, SPLIT),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/a seg_test/b", {}, SPLIT),
        ("train/a train/b hold-out/a hold-out/b", {}, SPLIT),
        ("train/a train/b valid/a valid/b", {}, SPLIT),
        ("a/train b/train a/test b/test", {}, SPLIT),
        ("a b test/a test/b", {}, SPLIT),
        ("train/a_ train/b_ test/a_ test/b_", {}, SPLIT),
        ("train/a train/b other/a other/b", {"pattern": "other"}, SPLIT),
        ("train/a train/b test/a test/b dev/a", {}, f"{SPLIT} validation:a"),
        ("train/a train/b val/a val/b test", {}, f"{SPLIT} skipped"),
        ("train/a train/b test", {}, "train:a train:b skipped"),
        ("train/a train/b test/a test/b pred", {}, f"{SPLIT} skipped"),
        ("car train test_tube", {}, "train:car train:train train:test_tube"),
        ("a b test", {"class_folder": "outer"}, "train:a train:b train:test"),
        ("a b _old .cache __MACOSX/a", {}, "train:a train:b skipped skipped skipped"),
        (
            f"train/{DECOMPOSED} train/b test/{COMPOSED}",
            {},
            f"train:{COMPOSED} train:b test:{COMPOSED}",
        ),
    ],
)
def test_a_layout_is_read_as_it_was_meant(tmp_path, folders, settings, meaning):
    paths, found = fill(tmp_path, folders), scanned(tmp_path, **settings)
    wanted = [place for place in meaning.split() for _ in range(2)]
    assert [found.get(path, "skipped") for path in paths] == wanted


@pytest.mark.parametrize(
    ("folders", "settings", "message"),
    [
        ("a/x a/y b/x b/y", {}, "could be 'a' or 'x'. Set class_folder"),
        ("x/Cat y/cat y/dog", {"class_folder": "inner"}, "'Cat' and 'cat' .* differ only in case"),
        ("a b test", {}, "'test' could be a class, or test files without classes"),
        ("train/a train/b other/a other/b", {}, "could be for training or for testing"),
        ("train/a train/b test/a test/c", {}, "class 'c', which has no file to train on"),
        ("train/a train/b test/images", {}, "class 'images', .* put a _ before"),
        ("a b .", {}, "has no class"),
        (".", {}, "name no classes"),
        ("a b", {"test_pattern": "nobody"}, "matches no file"),
        ("train/a train/b test/a", {"test_pattern": "0"}, "is a test file by its folder"),
        ("a b", {"test_pattern": "("}, "no regular expression"),
        ("/".join("d" * 40), {}, "more than 32 folders deep"),
    ],
)
def test_a_layout_that_could_mean_two_things_is_refused(tmp_path, folders, settings, message):
    fill(tmp_path, folders)
    with pytest.raises(ValueError, match=message):
        load(tmp_path, **settings)


@pytest.mark.parametrize(
    ("name", "message"),
    [("c/0.heic", "looks like a class.*0.heic"), ("c/0.png", "no training file of 'c'")],
)
def test_a_class_is_never_dropped_for_its_format(tmp_path, name, message):
    fill(tmp_path, "a b", 5)
    (tmp_path / "c").mkdir()
    (tmp_path / name).write_text("no picture that we read")
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def test_a_link_to_a_folder_above_is_not_followed(tmp_path):
    paths = fill(tmp_path, "a b")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(scanned(tmp_path)) == paths


def test_the_summary_accounts_for_every_file(tmp_path):
    fill(tmp_path, "train/cat train/dog train/dog/more test/cat unlabeled", 4)
    (tmp_path / "train/cat/broken.jpg").write_text("<html>")
    (tmp_path / "test/cat/notes.txt").touch()
    (tmp_path / "train/.DS_Store").touch()
    with pytest.warns(UserWarning, match="skipped 1 of 17 files"):
        text = str(load(tmp_path, validation_share=0.25))
    rows = [" ".join(re.findall(r"\w+", line)) for line in text.splitlines()]
    counts = {"Class Train Validation Test", "cat 3 1 4", "dog 6 2 0", "All examples 9 3 4"}
    assert counts <= set(rows)
    for reason, name in [
        (r"1 \(not a picture", "broken.jpg"),
        (r"1 \(the suffix '.txt'", "notes.txt"),
        (r"1 \(hidden", ".DS_Store"),
        (r"4 \(nothing in its path names a class", "unlabeled/0.png"),
    ]:
        assert re.search(f"Skipped{reason}.*?{name}".replace(" ", ""), re.sub(r"\s", "", text))


def test_no_seed_or_validation_share_moves_a_test_file_into_training(tmp_path):
    paths = fill(tmp_path, "a b", 10)
    first, other = load(tmp_path), load(tmp_path, seed=5, validation_share=0.25)
    assert grays(other.test) == grays(first.test)
    assert collections.Counter(y for _, y in grays(first.test)) == {0: 2, 1: 2}
    everything = sorted(grays(other.train) + grays(other.validation) + grays(other.test))
    assert everything == [(gray, gray // 10) for gray in range(len(paths))]


def test_a_copy_of_a_test_file_is_not_trained_on(tmp_path):
    paths = fill(tmp_path, "train/a train/b test/a")
    (tmp_path / "train/a/copy.png").write_bytes(paths[-1].read_bytes())
    splits = load(tmp_path)
    assert sorted(gray for gray, _ in grays(splits.train)) == [0, 1, 2, 3]
    assert list(splits.skipped) == [(tmp_path / "train/a/copy.png", "a copy of a test file")]


def test_lists_name_the_held_out_files(tmp_path):
    paths = fill(tmp_path, "a b", 3)
    (tmp_path / "testing_list.txt").write_bytes(b"\xef\xbb\xbfa\\0.png\r\n\r\nB/1.PNG\r\n")
    (tmp_path / "validation_list.txt").write_text("a/2.png")
    wanted = ["test:a", "train:a", "validation:a", "train:b", "test:b", "train:b"]
    assert scanned(tmp_path) == dict(zip(paths, wanted, strict=True))


def test_pictures_on_disk_are_those_in_memory(tmp_path, monkeypatch):
    fill(tmp_path, "a b", 10)
    in_memory = load(tmp_path)
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 8)
    monkeypatch.setattr(store, "ArrayStore", None)  # Holding them in memory would now fail.
    on_disk = load(tmp_path)
    assert grays(on_disk.test) == grays(in_memory.test)
    epochs = np.reshape(grays(on_disk.train.repeat(2)), (2, -1, 2)).tolist()
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(map(list, grays(in_memory.train)))
