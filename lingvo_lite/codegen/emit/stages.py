"""Writes the calls that run a stage's bands."""

from lingvo_lite.codegen.emit.program import Program, wrapped
from lingvo_lite.codegen.lower.recognize import Task
from lingvo_lite.codegen.plan.schedule import Call, Stage


def call_fields(stage: Stage, call: Call) -> tuple[int, ...]:
    """Returns the fields of a `struct call`."""
    band = call.band
    _, in_rows, pad_top = band.kernel.layer.geometry.rows_read(band.first, band.count_rows)
    places = call.inputs[0], call.inputs[-1], call.output, call.kept_at, call.kept
    return stage.tasks.index(band.task), *places, band.first, pad_top, in_rows, band.count_rows


def write_stage(program: Program, stage: Stage, names: dict[Task, str], field_bytes: int) -> None:
    table, count = f"{names[stage.tasks[0]]}_calls", len(stage.calls)
    rows = ", ".join(f"{{{','.join(map(str, call_fields(stage, c)))}}}" for c in stage.calls)
    definition = wrapped(f"static const struct call {table}[] = {{{rows}}};") + "\n"
    program.section.code(definition, count * len(call_fields(stage, stage.calls[0])) * field_bytes)
    if not stage.is_chain:
        task = stage.tasks[0]
        program.call("run_bands", names[task], table, count, *_pointers(program, task))
        return
    program.statements.append(
        f"  for (const struct call *c = {table}; c < {table} + {count}; c++) {{"
    )
    for layer, task in enumerate(stage.tasks):
        if task.kernel:
            arguments = ", ".join([names[task], "c", "1", *_pointers(program, task)])
            program.statement(f"if (c->layer == {layer}) run_bands({arguments});", indent=4)
    program.statements.append("  }")


def _pointers(program: Program, task: Task) -> list[str]:
    scratch = program.memory.scratch.get(task)
    tensors = map(program.pointer, (task.inputs[0], task.inputs[-1], task.outputs[0]))
    return [*tensors, f"arena.tensors.words + {scratch.offset // 4}" if scratch else "NULL"]
