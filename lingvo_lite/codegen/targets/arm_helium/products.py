"""Products of two int16 matrices, as in attention. VMLALDAVA takes eight taps."""

from lingvo_lite.codegen.targets.reference.in_assembly import SUMS, Product
from lingvo_lite.codegen.targets.reference.program import Emitter
from lingvo_lite.codegen.targets.thumb2 import Assembly

_TAPS = 8


def batch_matmul(op: Emitter) -> bool:
    product = Product.of(op)
    # A gather's offsets have 16 bits.
    if not product or (_TAPS - 1) * product.tap_step >= 2**16:
        return False
    product.emit(op, _rows)
    return True


def _rows(product: Product, height: int) -> Assembly:
    code, sums, depth, step = Assembly(), SUMS[:height], product.depth, product.tap_step
    code.roles(a="r0", b="r1", y="r2", columns_left="r3", offsets_of_taps="q2")
    code("push {r4-r11, lr}", "movs r4, #0", "vidup.u16 q2, r4, #1")
    code.constant("r4", step)
    code("vmul.i16 q2, q2, r4")
    code.constant("r3", product.columns)
    with code.loop():
        code(*(f"mov {half}, #0" for pair in sums for half in pair))
        code.constant("lr", depth)
        code("dlstp.16 lr, lr")
        with code.loop("letp lr,"):
            code(f"vldrh.u16 q1, {'[r1]' if step == 1 else '[r1, q2, uxtw #1]'}")
            code.add("r1", "r1", 2 * _TAPS * step)
            for row, (low, high) in enumerate(sums):
                if row:
                    code.add("r12", "r0", 2 * (row * depth - _TAPS))
                code(f"vldrh.u16 q0, {'[r12]' if row else f'[r0], #{2 * _TAPS}'}")
                code(f"vmlaldava.s16 {low}, {high}, q0, q1")
        product.rewind(code, depth + -depth % _TAPS)
        product.scale(code, height)
        if product.right > 32:
            code(*(f"asrl {low}, {high}, #{product.right - 32}" for low, high in sums))
        code(*(f"srshrl {low}, {high}, #{min(product.right, 32)}" for low, high in sums))
        product.store(code, height)
        code("subs r3, #1")
    code("pop {r4-r11, pc}")
    return code
