"""Turns a graph into the graph of its file, in which each node is one builtin op."""

import functools

from lingvo_lite import ops
from lingvo_lite.compiler import rewrites
from lingvo_lite.compiler.converter import read_back
from lingvo_lite.compiler.expansion import Expansion
from lingvo_lite.compiler.legalize import decompose, finish, round_weights
from lingvo_lite.compiler.legalize.composites import expand_composites
from lingvo_lite.compiler.legalize.insert_quantize import IntegerConversion, runs_in_integers
from lingvo_lite.compiler.legalize.micro import as_pointwise_conv, legalize_for_micro
from lingvo_lite.compiler.placement import scale_groups
from lingvo_lite.compiler.recipe import Options
from lingvo_lite.compiler.rewrites.spell_out import (
    spell_out_for_micro,
    spell_out_frames,
    spell_out_lookups,
    spell_out_masks,
    spell_out_softplus,
)
from lingvo_lite.ir.graph import Graph, Node

_LEGALIZED = "legalize for Micro"


def open_up(graph: Graph, options: Options) -> rewrites.Changes:
    """Makes every tensor that holds new values in the file a tensor of `graph`."""
    read_back(graph, options.input_shapes(graph))
    spell_out_frames(graph)
    spell_out_lookups(graph)
    spell_out_masks(graph)
    names = list(spell_out_for_micro(graph)) if options.target == "micro" else []
    return {"spell out for Micro": names} if names else {}


def compile_graph(graph: Graph, options: Options, states: int = 0) -> rewrites.Changes:
    """Changes `graph` into what the writer takes, and returns the rewrites that applied.

    The last `states` inputs and outputs are a stream's. They stay integers with `float_io` too.
    """

    def is_integer(node: Node) -> bool:
        is_lookup = options.precision == "dynamic" and node.op.builtin == "GATHER"
        return bool(options.bits or is_lookup) and runs_in_integers(node, options.target)

    changes = open_up(graph, options)
    expand_composites(graph, bool(options.bits))
    scale_groups.propagate(graph)
    spell_out_softplus(graph, bool(options.bits))
    for node in graph.each(ops.Linear):
        if node.integer_weights and is_integer(node):
            node.op = node.op.replace(kernel=node.integer_weights[0], bias=node.integer_weights[1])
    for dense in graph.each(ops.Dense):
        # Micro has int4 weights with a scale for each channel only in convolutions.
        if dense.op.weight_bits == 4 and options.bits == 8 and is_integer(dense):
            parts = Expansion(graph, dense)
            parts.finish(as_pointwise_conv(parts, dense.op, dense.input))
    if options.target == "micro" and (names := list(legalize_for_micro(graph, is_integer))):
        changes[_LEGALIZED] = names
    changes = rewrites.lay_out(graph, changes)
    scale_groups.propagate(graph)
    decompose.decompose(graph, is_integer)
    rewrites.apply(graph, [rewrites.cancel_layouts])
    scale_groups.propagate(graph)
    decompose.decompose_shuffles(graph)
    if options.precision == "float16":
        round_weights.round_to_float16(graph)
    elif options.precision == "dynamic":
        round_weights.round_for_dynamic(graph)
    has_float_ports = options.float_io or not options.bits
    count = functools.partial(_count_float_ports, has_float_ports, states if options.bits else 0)
    IntegerConversion(
        graph,
        integer_nodes=set(filter(is_integer, graph.nodes())),
        float_inputs=count(len(graph.inputs)),
        float_outputs=count(len(graph.outputs)),
        for_micro=options.target == "micro",
    ).run()
    finish.read_bytes_directly(graph, options.target == "micro")
    finish.separate_outputs(graph)
    finish.compute_open_sizes(graph)
    return changes


def _count_float_ports(has_any: bool, states: int, ports: int) -> int:
    return ports - states if has_any else 0
