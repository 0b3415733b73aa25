import keras
import numpy as np
import pytest

import lingvo_lite as ll


def write(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header.split(), *rows]))


def fill(root, folders="idle wave", count=5):
    """Writes logs of 10 rows, whose signals are the file's number and the row's."""
    paths = [root / folder / f"{i}.csv" for folder in folders.split() for i in range(count)]
    for number, path in enumerate(paths):
        write(path, "time_ms file step", [(20 * row, number, row) for row in range(10)])


def source(root, **settings):
    defaults = {"folder": root, "window": 4, "standardize": False}
    return ll.training.CsvFolder.Params().Set(**defaults | settings)


def load(root, validation_share=0.0, **settings):
    return source(root, **settings).Instantiate().load(0, validation_share)


def arrays(examples):
    return next(examples.batch(999).as_numpy_iterator())


def test_all_windows_of_a_file_go_to_one_split(tmp_path):
    fill(tmp_path)
    splits, seen = load(tmp_path, 0.25), []
    assert (splits.classes, splits.input_shape) == (["idle", "wave"], (4, 2))
    assert splits.counts == {"train": [12, 12], "validation": [4, 4], "test": [4, 4]}
    for x, y in map(arrays, (splits.train, splits.validation, splits.test)):
        assert (x[..., 0] // 5 == y[:, None]).all()
        for number in set(x[:, 0, 0]):
            rows = sorted(x[x[:, 0, 0] == number, :, 1].tolist())
            assert rows == [list(range(start, start + 4)) for start in (0, 2, 4, 6)]
            seen.append(number)
    assert sorted(seen) == list(range(10))


def test_only_training_files_decide_the_standardization(tmp_path):
    fill(tmp_path, "train/a train/b test/a", 1)
    x, _ = arrays(load(tmp_path, standardize=True, window=10).test)
    np.testing.assert_allclose(x[0, :, 0], (2 - 0.5) / 0.5)
    np.testing.assert_allclose(x[0, :, 1], (np.arange(10) - 4.5) / np.arange(10).std(), atol=1e-6)


def test_columns_are_matched_by_name(tmp_path):
    fill(tmp_path, "train/a train/b", 1)
    write(tmp_path / "test/a/0.csv", "Step FILE", [(row, 9) for row in range(4)])
    assert arrays(load(tmp_path).test)[0].tolist() == [[[9, 0], [9, 1], [9, 2], [9, 3]]]
    assert arrays(load(tmp_path, columns=["step"]).test)[0].ravel().tolist() == [0, 1, 2, 3]


def test_a_window_spans_no_gap_and_no_change_of_class(tmp_path):
    for index, name in enumerate(["train/0.csv", "test/0.csv"]):
        rows = [("" if row == 7 else row + index, "sit" if row < 5 else "run") for row in range(13)]
        write(tmp_path / name, "x activity", rows)
    splits = load(tmp_path, step=1)
    x, y = arrays(splits.test)
    starts = [
        (start - 1, splits.classes[index]) for start, index in zip(x[:, 0, 0], y, strict=True)
    ]
    assert starts == [(0, "sit"), (1, "sit"), (8, "run"), (9, "run")]
    assert "2 rows lack a value" in str(splits)


def test_a_regression_predicts_the_last_row_of_a_window(tmp_path):
    fill(tmp_path)
    splits = load(tmp_path, task="values", label_columns=["step"])
    assert (splits.classes, splits.input_shape) == (["step"], (4, 1))
    assert arrays(splits.test)[1].ravel().tolist() == [3, 5, 7, 9] * 2


def test_a_short_log_is_skipped_with_the_reason(tmp_path):
    fill(tmp_path)
    write(tmp_path / "idle/short.csv", "time_ms file step", [(0, 1, 2)])
    with pytest.warns(UserWarning, match="short.csv.*fewer than window=4 rows"):
        assert sum(load(tmp_path).sizes.values()) == 40


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (2, {}, "windows of one file never go to two splits"),
        (5, {"window": 11}, "Choose a smaller window"),
        (5, {"step": 0}, "step"),
        (5, {"columns": ["gyro"]}, "0 columns named 'gyro'"),
        (5, {"columns": ["step"], "label_columns": ["Step"]}, "show the model its target"),
        (5, {"task": "values"}, "needs label_columns"),
    ],
)
def test_a_mistake_is_named(tmp_path, count, settings, message):
    fill(tmp_path, count=count)
    with pytest.raises(ValueError, match=message):
        load(tmp_path, **settings)


def test_a_log_with_other_signals_is_refused(tmp_path):
    fill(tmp_path)
    write(tmp_path / "wave/new.csv", "file step gyro", [(1, 2, 3)] * 4)
    with pytest.raises(ValueError, match=r"new\.csv' has the columns"):
        load(tmp_path)


def test_a_run_says_what_it_read_and_records_the_columns(tmp_path, capsys):
    def model(shape, classes):
        return keras.Sequential(
            [keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)]
        )

    fill(tmp_path / "logs", "train/a train/b test/a", 1)
    data = source(tmp_path / "logs", standardize=True)
    settings = {"data": data, "model": model, "epochs": 1, "precision": "float32"}
    ll.training.Experiment.Params().Set(**settings).Instantiate().run(tmp_path / "run")
    before_training = capsys.readouterr().out.split("Epoch 1")[0]
    assert "All examples" in before_training and "['file', 'step']" in before_training
    record = np.loadtxt(tmp_path / "run/columns.csv", str, delimiter=",")
    assert record[:, 0].tolist() == ["column", "file", "step"]
    np.testing.assert_allclose(record[1:, 1:].astype(float), [[0.5, 0.5], [4.5, 8.25**0.5]])
