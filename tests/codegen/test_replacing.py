"""The C replaces only what the same call wrote before."""

import os
import socket
from pathlib import Path

import pytest
from keras import layers

import lingvo_lite as ll
from lingvo_lite.common import files
from tests.helpers import ROOT, chain

KEYWORDS = ROOT / "tests/released/format_1_additions/keywords.tflite"
FIRST_LINES_OF_THE_LAST_RELEASE = {
    "net.c": "/* Written by lingvo_lite. */",
    "net.h": "/* Written by lingvo_lite. A real value is SCALE * (stored - ZERO_POINT). */",
    "examples/net_test.c": "/* Holds net_run to a run of the same model on TFLite Micro. */",
    "examples/net_wav.c": "/* An example: prints the keywords that net_listen hears in a WAV "
    "file. */",
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", FIRST_LINES_OF_THE_LAST_RELEASE)
def test_a_file_of_the_user_stays_and_nothing_is_written(name, command):
    files.write(name, "/* The firmware's network stack. */\n")
    before = contents()
    assert f"'{name}' was not written by" in command("generate-c", KEYWORDS, status=1)
    assert contents() == before


def test_our_files_are_replaced_until_they_are_edited():
    for name, line in FIRST_LINES_OF_THE_LAST_RELEASE.items():
        files.write(name, f"{line}\nint old;\n")
    ll.generate_c(KEYWORDS, ".")
    written = contents()
    assert not any(b"int old;" in content for content in written.values())
    Path("net.c").write_bytes(written["net.c"].replace(b"\n", b"\r\n"))
    ll.generate_c(KEYWORDS, ".")
    assert contents() == written
    Path("net.h").write_bytes(edited := written["net.h"] + b"#define MINE 1\n")
    with pytest.raises(ValueError, match="'net.h' was edited since .* move that file away"):
        ll.generate_c(KEYWORDS, ".")
    Path("net.h").rename("mine.h")
    ll.generate_c(KEYWORDS, ".")
    assert contents() == written | {"mine.h": edited}


def test_the_header_of_an_export_replaces_only_such_a_header():
    model = chain((4,), layers.Dense(2))
    Path("net.h").write_text("/* A model for TFLite Micro, written by lingvo_lite. Include it */")
    for _ in range(2):
        ll.export(model, "model.tflite", target="micro", c_array="net.h")
    Path("mine.h").write_text("int mine;")
    before = contents()
    with pytest.raises(ValueError, match="'mine.h' was not written by"):
        ll.export(model, "other.tflite", target="micro", c_array="mine.h")
    with pytest.raises(ValueError, match="'net.h' was not written by lingvo_lite as generated C"):
        ll.generate_c("model.tflite", ".")
    assert contents() == before


def test_nothing_replaces_a_pipe_or_a_socket():
    os.mkfifo("net.c")
    os.symlink("net.c", "link")
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("socket")
    for write in (
        lambda: files.write("socket", "text"),
        lambda: files.write("link", "text"),
        lambda: ll.export(chain((4,), layers.Dense(2)), "net.c"),
        lambda: ll.generate_c(KEYWORDS, "."),
    ):
        with pytest.raises(ValueError, match="is a pipe, a socket or a device"):
            write()
    assert Path("net.c").is_fifo() and Path("socket").is_socket() and not contents()
