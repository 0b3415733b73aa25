import numpy as np
import pytest

from lingvo_lite.data.files import csv_table, sensor_logs

CLEAN = "time,x,y\n0,1.5,-2\n1,2.5,-3\n2,3.5,-4\n"
VALUES = [[1.5, -2], [2.5, -3], [3.5, -4]]
SAVED = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join(f'"{line}"\n' for line in CLEAN.replace(",", '","').split()),
    "upper case": CLEAN.upper(),
    "blank lines and comments": CLEAN.replace("\n", "\n\n# a note, or two\n,,\n"),
    "title": f"Logger export\n\n{CLEAN}",
    "total": f"{CLEAN}Total,7.5,-9\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "savetxt": f"# {CLEAN}",
    "power loss": CLEAN + "\0" * 20,
    "pandas index": CLEAN.removeprefix("time"),
    "clock": "when,x,y\n10:00:00,1.5,-2\n10:00:01,2.5,-3\n10:00:02,3.5,-4\n",
    "class named sum": "kind,x,y\nadd,1.5,-2\nsum,2.5,-3\nsum,3.5,-4\n",
    "counted columns": CLEAN.replace("x,y", "0,1"),
    "no header": "1.5,-2\n2.5,-3\n3.5,-4",
}


def signals(tmp_path, content):
    (tmp_path / "log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    table = csv_table.read(tmp_path / "log.csv")
    return table.numbers(sensor_logs.signals(table))


@pytest.mark.parametrize("form", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, form):
    assert signals(tmp_path, SAVED[form]).tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2.5", "#DIV/0!"), "line 3: '#DIV/0!' in column 'x'"),
        (CLEAN.replace("2.5", "2,5"), "line 3: there are 4 values, but 3 columns"),
        ('x,y\n"1,234",1\n"2,345",2\n', "decimals or thousands"),
        ("0,509,ovf\n20,510,1\n40,511,2\n", "line 1: .* could be a header"),
        (CLEAN.replace("y", "X"), "2 columns named 'x'"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("time,x,y\n", "no row of numbers"),
    ],
)
def test_a_doubtful_log_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"log.csv.*{message}"):
        signals(tmp_path, content)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(csv_table.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is"):
        csv_table.read(tmp_path / "log.csv")


@pytest.mark.parametrize("gap", ["", "NaN", "n/a", "inf"])
def test_a_gap_is_never_a_number(tmp_path, gap):
    got = signals(tmp_path, CLEAN.replace("2.5", gap))
    np.testing.assert_array_equal(got, [VALUES[0], [np.nan, -3], VALUES[2]])


def test_a_clock_without_a_name_is_no_signal(tmp_path):
    got = signals(tmp_path, "".join(f"{20 * row},{row % 3}\n" for row in range(12)))
    assert got.tolist() == [[0], [1], [2]] * 4
