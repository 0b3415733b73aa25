"""Builds generated C, runs it, and refuses it unless it gives the results of its file."""

import functools
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from lingvo_lite.codegen.emit.source import Source
from lingvo_lite.codegen.emulation import running
from lingvo_lite.codegen.emulation.boards import CORES
from lingvo_lite.codegen.verify.golden import Golden
from lingvo_lite.common.errors import UserError

# Optimizing takes longer than it saves, until the runs have about this many multiply-adds.
_MACS_WORTH_OPTIMIZING = 2e8
_HARNESS_BYTES = 1 << 17
Run = Callable[..., running.Results]


def check(folder: Path, sources: Mapping[str | None, Source], golden: Golden) -> str:
    """Returns a sentence or two on what was checked. It may widen the limits of `golden`.

    Each of `sources` runs on the cpu that it is for, and the portable one on this computer.

    Raises:
        ValueError: If the C in `folder` does not build, crashes, or gives other results.
    """
    level = "-O1" if golden.macs > _MACS_WORTH_OPTIMIZING else "-O0"
    host = "on this computer"
    places: dict[str, Run] = {host: running.run_on_host}
    source, gaps, passed = sources[None], [], []
    for core in filter(None, sources):
        if _fits_board(sources[core], golden, core):
            places[f"on an emulated {core}"] = functools.partial(running.run, cpu=core)
        else:
            gaps.append(f"It is unchecked on a {core}, because the emulated board is too small.")
    for place, run in places.items():
        run = functools.partial(run, flags=[level])
        try:
            _hold_to_golden(run, folder, source, golden)
            passed.append(place)
        except ValueError as fault:
            if not (lack := _lack_of_tools(run)):
                raise UserError(
                    f"The C for {golden.source} is wrong {place}, so no file was written: {fault}. "
                    "This is a fault of lingvo_lite or of the compiler. Try another cpu or "
                    f"optimize, or run the file on {golden.runtime}."
                ) from None
            gaps.append(f"It is unchecked {place}. {lack}")
    if not passed:
        warnings.warn(note := f"The C is unchecked. {' '.join(gaps)}", stacklevel=4)
        return note
    limits = ", ".join(f"{limit:.2g}" for limit in golden.limits)
    likeness = (
        f"is within {limits} of the stored values" if any(golden.limits) else "gives the bytes"
    )
    runs = f"{len(golden.inputs)} {'streaming steps' if source.header.states else 'inputs'}"
    claim = f"{source.header.name}_run {likeness} of {golden.runtime} for {runs}"
    return " ".join([f"{claim}, {' and '.join(passed)}.", *gaps])


def _fits_board(source: Source, golden: Golden, cpu: str) -> bool:
    flash = source.flash_bytes + sum(x.nbytes + 48 for batch in golden.inputs for x in batch)
    ram = source.ram_bytes + sum(y[0].nbytes for y in golden.outputs)
    # Code that is not optimized is several times as large as the estimate.
    return max(flash + 4 * source.code_bytes, ram) + _HARNESS_BYTES < CORES[cpu].board.ram_bytes


def _hold_to_golden(run: Run, folder: Path, source: Source, golden: Golden) -> None:
    likes = [np.asarray(y[0]) for y in golden.outputs]
    results = run(folder, runs=golden.inputs, outputs=likes, name=source.header.name)
    if results.wrote_outside:
        raise UserError("it writes outside its arrays")
    errors = golden.errors([np.stack(each) for each in zip(*results.outputs, strict=True)])
    if not golden.is_exact and np.greater(errors, golden.limits).any():
        golden.allow_for_sensitivity()
    for (_, port), error, limit in zip(source.header.outputs, errors, golden.limits, strict=True):
        if error > limit:
            raise UserError(
                f"its output {port.name!r:.80} differs from {golden.runtime}'s by {error:.3g}, and "
                f"the limit is {limit:.3g}"
            )


def _lack_of_tools(run: Run) -> str | None:
    """Returns why not even an empty network runs. Then a failure says nothing about the C."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net.h").write_text("#include <math.h>\nvoid net_run(void);\n")
        Path(folder, "net.c").write_text("void net_run(void) {}\n")
        try:
            run(Path(folder), runs=[[]], outputs=[])
        except ValueError as error:
            return f"{error!s:.300}"
    return None
