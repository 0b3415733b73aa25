"""Stores the results of an int16 or float32 layer four at a time."""

import numpy as np

from lingvo_lite.codegen.c99.section import Section
from lingvo_lite.codegen.targets.arm_dsp.wide_tiles import share_float
from lingvo_lite.codegen.targets.arm_helium.vectors import broadcast
from lingvo_lite.codegen.targets.drivers import results
from lingvo_lite.codegen.targets.thumb2 import Assembly

HAS_FLOAT_VECTORS = "__ARM_FEATURE_MVE & 2"


class Results(results.Results):
    """Leaves a layer to the plain C if its arithmetic needs more than 32 bits."""

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return self.narrow or super().columns

    def share(self, section: Section, pixels: int, row: int) -> str:
        if not self.is_float and not self.narrow:
            return super().share(section, pixels, row)
        code, g, output = Assembly(), self.layer.geometry, self.layer.output
        code.roles(sums="r0", constants="r1", output="r2", low="q2", high="q3")
        code("push {r4, lr}", "vpush {d8-d11}")
        limits = np.array([output.low, output.high], self.table.dtype).view(np.int32).tolist()
        for vector, limit in zip(("q2", "q3"), limits, strict=True):
            broadcast(code, vector, limit, "r4")
        code("dlstp.32 lr, r3")
        with code.loop("letp lr,"):
            for index, vector in reversed(list(enumerate(("q1", "q4", "q5")[: len(self.columns)]))):
                if index:
                    code.add("r4", "r1", 4 * index * g.out_channels)
                code(f"vldrw.32 {vector}, " + ("[r4]" if index else "[r1], #16"))
            for pixel in reversed(range(pixels)):
                code("vldrw.32 q0, " + (f"[r0, #{4 * pixel * row}]" if pixel else "[r0], #16"))
                if pixel:
                    code.add("r4", "r2", pixel * g.out_pixel_bytes)
                self._finish(code, "[r4]" if pixel else f"[r2], #{16 if self.is_float else 8}")
        code("vpop {d8-d11}", "pop {r4, pc}")
        if self.is_float:
            plain = self.in_c(section, pixels, row)
            return share_float(
                section, "store_results", code, HAS_FLOAT_VECTORS, plain, results.PARAMETERS
            )
        return code.share(section, "store_results", *results.PARAMETERS)

    def _finish(self, code: Assembly, address: str) -> None:
        if self.is_float:
            code.comment("Unlike VMAXNM and VMINNM, comparisons let a NaN through.")
            code("vadd.f32 q0, q0, q1", "vcmp.f32 gt, q2, q0", "vpsel q0, q2, q0")
            code("vcmp.f32 gt, q0, q3", "vpsel q0, q3, q0", f"vstrw.32 q0, {address}")
            return
        code("vadd.i32 q0, q0, q1")
        if "left" in self.columns:
            code("vshl.s32 q0, q0, q5")
        code("vrmulh.s32 q0, q0, q4", "vmax.s32 q0, q0, q2", "vmin.s32 q0, q0, q3")
        code(f"vstrh.32 q0, {address}")
