"""The column `port_limits` of the table of builtin ops: what Micro's optimized ports get wrong."""

from lingvo_lite.tflite.rules import PortLimit

CONV_2D = (
    PortLimit(
        "CMSIS-NN",
        "Groups give wrong values with int4 weights or int16 activations.",
        "One convolution for each group",
        lambda use: use.groups > 1 and (use.weight_bits == 4 or use.activation_bits == 16),
    ),
    PortLimit(
        "ESP-NN",
        "Groups abort, or give wrong values, in int8.",
        "One convolution for each group",
        lambda use: use.groups > 1 and use.activation_bits == 8,
    ),
    PortLimit(
        "CMSIS-NN with Helium",
        "A strided int8 convolution of one row fails, or gets its last frames wrong, if it leaves "
        "frames over or pads more than two. With int4 weights, it fails on a row that is shorter "
        "than the kernel.",
        "A slice or a padding of its own, so that the windows fit exactly",
    ),
)
DEPTHWISE_CONV_2D = (
    PortLimit(
        "CMSIS-NN",
        "int4 weights can give wrong values on an odd number of channels.",
        "The same weights, stored in 8 bits",
        lambda use: use.weight_bits == 4 and use.input_channels % 2 == 1,
    ),
)
FULLY_CONNECTED = (
    PortLimit(
        "Xtensa, Hexagon",
        "A scale for each channel is ignored or refused in int8.",
        "One scale, or a 1x1 convolution",
        lambda use: use.is_per_channel and use.activation_bits == 8,
    ),
    PortLimit(
        "CMSIS-NN, ESP-NN",
        "A scale for each channel is refused or ignored in int16.",
        "One scale, or a 1x1 convolution",
        lambda use: use.is_per_channel and use.activation_bits == 16,
    ),
    PortLimit(
        "CMSIS-NN",
        "One scale aborts in int8 on more than two axes, if the depth is a multiple of 4.",
        "A 1x1 convolution",
        lambda use: (
            not use.is_per_channel
            and use.activation_bits == 8
            and use.rank > 2
            and use.input_channels % 4 == 0
        ),
    ),
)
TRANSPOSE_CONV = (
    PortLimit(
        "CMSIS-NN",
        "A fused activation is dropped in int8 and int16.",
        "An activation of its own, unless the output's range implies it",
    ),
    PortLimit("CMSIS-NN", "A missing bias is read through a null pointer in int16.", "Zeros"),
    PortLimit(
        "CMSIS-NN",
        "In int8, the scratch buffer overflows if the stride across exceeds both the kernel's "
        "width and the stride down.",
        "A kernel that zeros make as wide as the stride",
    ),
)
BATCH_MATMUL = (PortLimit("CMSIS-NN", "Five axes are refused.", "Merged axes"),)
MAXIMUM_MINIMUM = (PortLimit("CMSIS-NN", "Five axes abort in int8.", "Merged axes"),)
PAD = (PortLimit("CMSIS-NN", "The first of five axes is ignored in int8.", "Merged axes"),)
SOFTMAX = (
    PortLimit(
        "ESP-NN",
        "In int8, the scratch buffer overflows if the last axis is longer than the second.",
        "Two axes",
    ),
)
TRANSPOSE = (
    PortLimit(
        "CMSIS-NN",
        "Five axes give wrong values in int8.",
        "Merged axes, in several transposes if need be",
    ),
    PortLimit(
        "CMSIS-NN",
        "A swap of the last two of two or four axes counts in 16 bits in int8, which overflows "
        "from 9,363 columns on with Helium.",
        "Three axes",
    ),
)
