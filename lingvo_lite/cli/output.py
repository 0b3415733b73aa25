"""Where the commands print."""

import sys

import rich.console

from lingvo_lite.tflite.report import plain_text


def show(*renderables: object) -> None:
    console = rich.console.Console(markup=False, emoji=False, highlight=False)
    for renderable in renderables:
        if sys.stdout.isatty():
            console.print(renderable)
        else:
            print(plain_text(renderable, width=200))
