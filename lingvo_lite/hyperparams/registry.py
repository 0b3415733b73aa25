"""The classes that Params text may name. Reading text never imports a module that it names."""

from collections.abc import Iterator

from lingvo_lite import lazy, wording

_LINGVO_MODULES = ("lingvo.core.layers", "lingvo.core.bn_layers", "lingvo.core.conformer_layer")
_families: list[type] = []


def register_family(base: type) -> None:
    """Lets text name `base` and every subclass that is defined when the text is read."""
    _families.append(base)


def is_registered(cls: type) -> bool:
    return issubclass(cls, tuple(_families))


def path_of(cls: type) -> str:
    """Returns `<module>/<Name>`, with a module that stays the same when files move."""
    parts = cls.__module__.split(".")
    if parts[:2] == ["lingvo_lite", "quant"]:
        parts = ["lingvo_lite", "layers"]  # Stored text names QDomain and LinearLayer so.
    elif parts[0] == "lingvo_lite":
        parts = parts[:2]
    elif parts[:2] == ["keras", "src"]:
        parts = ["keras", parts[2]]
    return f"{'.'.join(parts)}/{cls.__name__}"


def find(path: str) -> type:
    module, _, name = path.rpartition("/")
    wanted = f"lingvo_lite.layers/{name}" if module in _LINGVO_MODULES else path
    if wanted not in _known():
        lazy.import_everything()
    if wanted not in (known := _known()):
        raise ValueError(
            f"{path!r} is not a registered class. If it is your own layer, import its module "
            f"first. {wording.suggest(wanted, known)}"
        )
    return known[wanted]


def _known() -> dict[str, type]:
    # Of two classes with one path, as after rerunning a notebook cell, the later one wins.
    return {path_of(cls): cls for base in _families for cls in _descendants(base)}


def _descendants(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        yield from _descendants(subclass)
