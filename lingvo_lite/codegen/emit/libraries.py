"""Writes the files that make a folder of generated C a library for CMake and for Arduino."""

import os
from pathlib import Path

from lingvo_lite.common import files, overwriting

_CMAKE = """\
# Use add_subdirectory on this folder, and link your program to the name of a model.
cmake_minimum_required(VERSION 3.13)
project({first} LANGUAGES C)

foreach(model {names})
  add_library(${{model}} STATIC ${{model}}.c)
  target_include_directories(${{model}} PUBLIC ${{CMAKE_CURRENT_SOURCE_DIR}})
  if(CMAKE_C_COMPILER_ID MATCHES "^(GNU|Clang)$" AND NOT MSVC)
    # With these, --gc-sections drops the static arena of a model that is given another.
    target_compile_options(${{model}} PRIVATE -ffunction-sections -fdata-sections)
    target_link_libraries(${{model}} PUBLIC m)
  endif()
endforeach()
"""
_ARDUINO = """\
name={first}
version=1.0.0
author=lingvo_lite
maintainer=lingvo_lite
sentence=A neural network as plain C.
paragraph=It needs no interpreter and no heap.
category=Data Processing
url=
architectures=*
includes={headers}
"""
_KIND = "a library's description"


def descriptions(folder: Path, name: str) -> dict[str, str]:
    """Returns the text of each file, for the model `name` and any others in `folder`.

    A project's own file of that name is left out, and so is one that was edited.
    """
    names = sorted({name, *_models_in(folder)})
    words = {
        "first": names[0],
        "names": " ".join(names),
        "headers": ",".join(f"{each}.h" for each in names),
    }
    texts = {"CMakeLists.txt": _CMAKE, "library.properties": _ARDUINO}
    return {
        file: _sealed(text.format(**words))
        for file, text in texts.items()
        if _is_replaceable(folder / file)
    }


def _models_in(folder: Path) -> list[str]:
    mark = overwriting.seal(overwriting.GENERATED_C, []).partition(".")[0].encode()
    headers = (path for path in folder.glob("*.h") if path.stem.isascii() and path.is_file())
    return [
        path.stem
        for path in headers
        if path.stem.isidentifier()
        and path.with_suffix(".c").is_file()
        and files.read(path, len(mark)) == mark
    ]


def _sealed(text: str) -> str:
    return f"# {overwriting.seal(_KIND, [text]).strip('/* ')}\n{text}"


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not os.path.lexists(path)
    text = files.read(path).decode(errors="replace")
    return text.split() == _sealed(text.partition("\n")[2]).split()
