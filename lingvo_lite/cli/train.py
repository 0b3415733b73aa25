"""Train an experiment, export it and measure the file."""

import argparse
from pathlib import Path

from lingvo_lite import files, model_files
from lingvo_lite.cli import output
from lingvo_lite.hyperparams import Params, values
from lingvo_lite.tflite.report import facts_table
from lingvo_lite.training import Experiment


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "experiment", help="a Python file that defines experiment(), or a run's params.txt"
    )
    parser.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="change a parameter, such as epochs=5 or data.folder=pictures",
    )
    parser.add_argument("-o", "--out", metavar="FOLDER", help="by default runs/<experiment>")
    parser.add_argument("--show", action="store_true", help="only print the parameters")


def run(args: argparse.Namespace) -> None:
    params = _read(Path(args.experiment))
    for assignment in args.set:
        _assign(params, assignment)
    if args.show:
        print(params.ToText(), end="")
        return
    folder = args.out or Path("runs", Path(args.experiment).stem)
    result = params.Instantiate().run(folder)
    accuracy = (
        f"{result.file_accuracy:.2%} from the {result.report.precision} file, "
        f"{result.model_accuracy:.2%} from the Keras model, "
        f"on {result.test_size:,} held-out examples"
    )
    wrote = f"model.keras, model.tflite, params.txt and labels.txt in {folder}"
    output.show("", result.report, "", facts_table([("Wrote", wrote), ("Accuracy", accuracy)]))


def _read(path: Path) -> Params:
    if path.suffix.lower() == ".py":
        make = getattr(model_files.import_file(path), "experiment", None)
        params = model_files.blaming(path, make) if callable(make) else None
    else:
        text = files.read_text(path)
        params = model_files.blaming(path, lambda: Params.Load(text))
    if not (isinstance(params, Params) and "cls" in params and issubclass(params.cls, Experiment)):
        raise ValueError(
            f"'{path}' holds no experiment. Define a function experiment() that returns "
            "ll.training.Experiment.Params()."
        )
    return params


def _assign(params: Params, assignment: str) -> None:
    key, is_pair, text = (part.strip() for part in assignment.partition("="))
    try:
        if not is_pair:
            raise ValueError("write it as key=value.")
        params.Set(**{key: values.read_as(text, params.Get(key))})
    except ValueError as error:
        raise ValueError(f"--set {assignment}: {error}") from None
