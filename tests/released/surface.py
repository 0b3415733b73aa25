"""Lists the public names, signatures, Params and flags. Run it to print them."""

import dataclasses
import inspect
import re

import lingvo_lite as ll
from lingvo_lite import cli
from lingvo_lite.codegen.generate import Generated
from lingvo_lite.hyperparams import values
from lingvo_lite.importers.caffe.plugins import CustomLayer
from lingvo_lite.report.comparison import Comparison, LayerError
from lingvo_lite.report.export import Report
from lingvo_lite.training.experiment import Result

RESULTS = (Comparison, CustomLayer, Generated, LayerError, Report, Result)
METHODS = ("__call__", "call", "reset", "run", "load", "read", "effective_weights", "to_html")


def _signature(name, function):
    """Yields a line for each argument, so that a new one leaves the old lines as they are."""
    yield name
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if argument.kind is argument.KEYWORD_ONLY else place
        yield f"{name}({where}: {argument.replace(annotation=argument.empty)})"


def _describe(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from _describe(f"{name}.{member}", getattr(thing, member))
        return
    if hasattr(thing, "Params"):
        for key, default in thing.Params().IterParams():
            is_tree = isinstance(default, ll.Params) or key == "cls"
            yield f"{name}.Params().{key}" + ("" if is_tree else f" = {values.spell(default)}")
    elif dataclasses.is_dataclass(thing):
        fields = [*thing.__dataclass_fields__, *vars(thing)]
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    else:
        yield from _signature(name, thing)
    for member, method in inspect.getmembers(thing, inspect.isroutine):
        is_ours = (getattr(method, "__module__", None) or "").startswith("lingvo_lite")
        if is_ours and (member in METHODS or re.fullmatch("[A-Z][a-z].*", member)):
            yield from _signature(f"{name}.{member}", method)


def lines():
    found = [*_describe("ll", ll), *(x for cls in RESULTS for x in _describe(cls.__name__, cls))]
    for name, parser in cli._parser()._subparsers._group_actions[0].choices.items():
        flags = [flag for action in parser._actions for flag in action.option_strings]
        found += [f"lingvo-lite {name} {flag}" for flag in flags]
    return sorted(set(found))


if __name__ == "__main__":
    print("\n".join(lines()))
