"""Estimates cycles from the path that a run took, as `trace.c` counted it."""

import collections

from lingvo_lite.codegen.emulation import instructions
from lingvo_lite.codegen.emulation.instructions import Instruction
from lingvo_lite.codegen.emulation.pipelines import Pipeline


class _Clock:
    """Issues instructions in order, each as soon as its sources and its unit are ready."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._ready: dict[str, int] = collections.defaultdict(int)
        self.now = 0

    def run(self, block: list[Instruction]) -> None:
        for before, this in zip([None, *block], block, strict=False):
            timing, flow = self._pipeline.timing(this, before), this.flow
            start = max(
                self.now,
                self._ready[timing.unit],
                *(self._ready[register] for register in flow.sources),
                *(self._ready[register] - 1 for register in flow.late_sources),
            )
            if timing.unit:
                self._ready[timing.unit] = start + timing.busy
            self._ready.update(dict.fromkeys(flow.results, start + timing.latency))
            self.now = start + timing.issue


def block_cycles(pipeline: Pipeline, previous: list[Instruction], block: list[Instruction]) -> int:
    """Returns what `block` adds behind `previous`, whose results it may have to wait for."""
    clock = _Clock(pipeline)
    clock.run(previous)
    start = clock.now
    if previous:
        clock.now += pipeline.transfer(previous[-1], block[0])
    clock.run(block)
    return clock.now - start


def span_cycles(pipeline: Pipeline, disassembly: str, trace: str) -> list[int]:
    """Returns the cycles of each span of a trace. An unaligned access adds one."""
    code = instructions.parse(disassembly, pipeline.reads)
    places = {instruction.address: place for place, instruction in enumerate(code)}

    def block(address: int, length: int) -> list[Instruction]:
        return code[places[address] : places[address] + length] if length else []

    spans, total = [], 0
    costs: dict[tuple[int, ...], int] = {}
    for line in trace.splitlines():
        *numbers, count = map(int, line.split())
        if edge := tuple(numbers):
            if edge not in costs:
                costs[edge] = block_cycles(pipeline, block(*edge[:2]), block(*edge[2:]))
            total += count * costs[edge]
        else:
            spans.append(total + count)
            total = 0
    return spans
