"""Applies the entries of Params text to a tree."""

from typing import Any

from lingvo_lite.common.errors import UserError
from lingvo_lite.hyperparams import keys, lines, lingvo_dump, tree, values


def merge(root: tree.Tree, text: str) -> None:
    """Reads `text` into `root`, which stays as it was if any line is wrong."""
    entries = lingvo_dump.translate(lines.split(text))
    for target in (root.Copy(), root):
        _apply(target, entries, is_full_dump=False)


def load(text: str) -> Any:
    """Returns the Params that a full dump describes."""
    entries = lingvo_dump.translate(lines.split(text))
    top = next((entry for entry in entries if entry.key == "cls"), None)
    if top is None:
        raise UserError(
            "The text has no `cls : type/<module>/<Name>` line, so it is no full dump. To change "
            "existing Params with it, call their FromText."
        )
    with top.blamed():
        root = _class_of(top).Params()
    _apply(root, entries, is_full_dump=True)
    return root


def _apply(root: tree.Tree, entries: list[lines.Entry], is_full_dump: bool) -> None:
    restarted: set[str] | None = set() if is_full_dump else None
    for entry in sorted((e for e in entries if e.key.endswith(".cls")), key=_parents_first):
        with entry.blamed():
            _plant(root, entry, restarted)
    if is_full_dump:
        _restore_former_defaults(root, [entry.key for entry in entries])
    for entry in entries:
        with entry.blamed():
            current = root.Get(entry.key)
            value = values.read(entry.text) if is_full_dump else values.read_as(entry.text, current)
            root.Set(**{entry.key: value})


def _restore_former_defaults(root: tree.Tree, stored: list[str]) -> None:
    """Lets a class keep the meaning of a text that is older than some of its fields."""
    for key in stored:
        is_class = key == "cls" or key.endswith(".cls")
        if is_class and (former := getattr(root.Get(key), "_former_defaults", None)):
            prefix = key.removesuffix("cls")
            own = {name.removeprefix(prefix) for name in stored if name.startswith(prefix)}
            root.Set(**{prefix + name: value for name, value in former(own).items()})


def _parents_first(entry: lines.Entry) -> tuple[int, int]:
    with entry.blamed():
        segments = keys.parse(entry.key)
    index = segments[-2].item
    return len(segments), index if isinstance(index, int) else 0


def _class_of(entry: lines.Entry) -> Any:
    cls = values.read(entry.text)
    if not isinstance(cls, type) or not hasattr(cls, "Params"):
        raise UserError(f"{entry.text!r:.80} is no class with Params. Write type/<module>/<Name>.")
    return cls


def _plant(root: tree.Tree, entry: lines.Entry, restarted: set[str] | None) -> None:
    """Makes sure that Params of the class that `entry` names stand at its path.

    `restarted` holds the lists and dicts that a full dump has begun to refill.
    """
    cls = _class_of(entry)
    *parents, last, _ = keys.parse(entry.key)
    key = ".".join([*map(str, parents), last.name])
    current = root.Get(key)

    def fitting(existing: Any) -> Any:
        fits = isinstance(existing, tree.Tree) and "cls" in existing and existing.cls is cls
        return existing if fits else cls.Params()

    if last.item is None:
        root.Set(**{key: fitting(current)})
        return
    if tree.is_named_list(current):
        pairs = [(name, fitting(p) if name == last.item else p) for name, p in current]
        root.Set(**{key: type(current)(pairs)})
        return
    if restarted is not None and key not in restarted:
        restarted.add(key)
        current = None
    if isinstance(last.item, str):
        if not entry.key.endswith(("'].cls", '"].cls')):
            raise UserError("text does not record the order of (name, Params) pairs. Use a list.")
        named = dict(current) if isinstance(current, dict) else {}
        root.Set(**{key: named | {last.item: fitting(named.get(last.item))}})
        return
    items = list(current) if isinstance(current, list | tuple) else []
    if not 0 <= last.item <= len(items):
        raise UserError(f"{key}[{len(items)}].cls is missing. Number the items from 0 up.")
    if last.item == len(items):
        items.append(None)
    items[last.item] = fitting(items[last.item])
    root.Set(**{key: tuple(items) if isinstance(current, tuple) else items})
