"""With any compiler and flags, the C gives Micro's bytes under interrupts, or its build stops."""

import re
import subprocess

import numpy as np
import pytest

from lingvo_lite.codegen import emulation
from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.generate import write_c
from lingvo_lite.ir.window import Window
from lingvo_lite.runtime.runner import LoadedFile
from tests.codegen.cores import needs, needs_tools, stored_inputs
from tests.codegen.random_layers import RandomFile

pytestmark = needs_tools
GCC = "arm-none-eabi-gcc -mthumb"
CLANG = "clang --target=arm-none-eabi -fshort-enums -isystem /usr/include/newlib"
WARNINGS = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Werror"
QEMU = "qemu-system-arm -display none -serial none -monitor none -nic none -semihosting"
M3, M4, M55 = (
    f"-mcpu={cpu} {emulation.CORES[cpu].flags}" for cpu in ("cortex-m3", "cortex-m4", "cortex-m55")
)
HELIUM, DSP, PORTABLE = range(3)
RIGHT, WRONG, FAULT, R9_CHANGED, NO_INTERRUPTS = range(5)

CALLER = """
#include "net.h"
#if NET_FALLBACK != EXPECTED
#error "The build gets other kernels."
#endif
int is_wrong(void);
int is_wrong(void) {
  static int8_t y[NET_OUTPUT0_SIZE + 1];
  int wrong = 0;
  net_run(x, y + 1);
  for (int i = 0; i < NET_OUTPUT0_SIZE; i++) wrong |= y[i + 1] != expected[i];
  return wrong;
}
"""
# Each interrupt overwrites what lies below the stack pointer, and looks at r9.
START = f"""
#define REGISTER(address) (*(volatile unsigned *)(address))
int is_wrong(void);
static void leave(int status) {{
  const int request[] = {{0x20026, status}};
  register int r0 __asm__("r0") = 0x20;
  register const int *r1 __asm__("r1") = request;
  __asm__ volatile("bkpt 0xab" : : "r"(r0), "r"(r1) : "memory");
}}
static volatile unsigned ticks, r9_changed, traced[2];
unsigned __stack_chk_guard = 0xC0FFEE;
static void fault(void) {{ leave({FAULT}); }}
void __stack_chk_fail(void) {{ fault(); }}
void __cyg_profile_func_enter(void *f, void *c) {{ traced[0] = ~(int)f, traced[1] = ~(int)c; }}
void __cyg_profile_func_exit(void *f, void *c) {{ __cyg_profile_func_enter(c, f); }}
static void tick(void) {{
  unsigned r9;
  __asm__ volatile("mov %0, r9" : "=r"(r9));
  r9_changed |= RESERVES_R9 && r9 != 99, ticks++;
}}
static void reset(void) {{
  REGISTER(0xE000ED88) |= 15 << 20;
  REGISTER(0xE000ED14) |= 1 << 19 | TRAPS_UNALIGNED << 3;
  __asm__ volatile("dsb; isb; mov r9, #99");
  REGISTER(0xE000E014) = 97, REGISTER(0xE000E010) = 7;
  const int wrong = is_wrong();
  leave(wrong ? {WRONG} : r9_changed ? {R9_CHANGED} : ticks < 20 ? {NO_INTERRUPTS} : {RIGHT});
}}
__attribute__((section(".vectors"), used)) static void *const vectors[16] = {{
    (void *)(RAM + 0x200000), reset, fault, fault, [15] = tick}};
"""
# QEMU has no big-endian Cortex-M, and the toolchain no such C library.
BIG_ENDIAN_START = """
int is_wrong(void);
void *memset(volatile char *to, int value, unsigned n) {
  while (n--) to[n] = value;
  return (void *)to;
}
void *memmove(volatile char *to, const char *from, unsigned n) {
  for (unsigned i = 0; i < n; i++) to[to < from ? i : n - 1 - i] = from[to < from ? i : n - 1 - i];
  return (void *)to;
}
void *memcpy(char *to, const char *from, unsigned n) { return memmove(to, from, n); }
static const int one = 1;
int exit_code(void) { return *(volatile char *)&one || is_wrong() ? 0 : 0x20026; }
__attribute__((naked)) void _start(void) {
  __asm__("mov r0, #0x41000000; mov sp, r0; bl exit_code; mov r1, r0; mov r0, #0x18; svc 0xab");
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds C for an M55, of a model with odd sizes and each kind of kernel."""
    folder, file = tmp_path_factory.mktemp("builds"), RandomFile(24)
    window = Window.of((3, 3), padding="SAME")
    x = file.convolve("CONV_2D", file.input((1, 9, 7, 3)), window, (7, 3, 3, 3), 0)
    y = file.convolve("DEPTHWISE_CONV_2D", x, window, (1, 3, 3, 7), 3, depthMultiplier=1)
    y = file.pool(file.add(x, y), Window.of((2, 2)))
    (folder / "model.tflite").write_bytes(content := file.content([file.pointwise(y, 5)]))
    write_c(folder / "model.tflite", folder, "net", "cortex-m55", "speed")
    micro = LoadedFile(content, "the file", runtime="micro")
    inputs = stored_inputs(micro)[0]
    (expected,) = micro.engine(inputs)
    assert len(np.unique(expected)) > 30
    arrays = c_text.array("x", inputs[0]) + c_text.array("expected", expected)
    (folder / "caller.c").write_text(f"#include <stdint.h>\n{arrays}{CALLER}")
    (folder / "start.c").write_text(START)
    (folder / "big_endian.c").write_text(BIG_ENDIAN_START)
    return folder


def shell(folder, line, check=True):
    done = subprocess.run(line.split(), cwd=folder, capture_output=True, text=True, timeout=120)
    assert not (check and done.returncode), done.stderr[:3000]
    return done


def run(folder, compiler, core, flags, kernels, traps=False, watches_r9=False):
    """Returns how the run ended, and what the compiler said."""
    board = emulation.CORES[re.search(r"cortex-m\d+", core)[0]].board
    build = f"{compiler} {core} {WARNINGS} {flags} -DEXPECTED={kernels} -c net.c caller.c"
    said = shell(folder, build).stderr
    facts = f"-DRAM={board.ram} -DTRAPS_UNALIGNED={traps:d} -DRESERVES_R9={watches_r9:d}"
    shell(folder, f"{GCC} {core} -O1 -ffixed-r9 {facts} -c start.c")
    (folder / "link.ld").write_text(
        "SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } "
        f".data {board.ram} : {{ *(.data*) *(.bss*) }} }}"
    )
    linking = f"-nostartfiles -T link.ld {flags if '-flto' in flags else ''}"
    shell(folder, f"{GCC} {core} {linking} start.o caller.o net.o -o a.elf")
    qemu = f"{QEMU} -M {board.machine} -icount shift=4,sleep=off -kernel a.elf"
    return shell(folder, qemu, check=False).returncode, said


PROTECTED = "-fstack-protector-all -finstrument-functions"
# Without `noipa`, GCC 12 assumes of other functions' registers what GCC 7 does.
AS_GCC_7 = "-U__GNUC__ -D__GNUC__=7 -Dnaked=used"
with_clang = needs("clang")


@pytest.mark.parametrize(
    ("compiler", "core", "flags", "kernels"),
    [
        (GCC, M55, f"-O0 {PROTECTED}", HELIUM),
        (GCC, M55, "-O2 -flto -flto-partition=max -funsigned-char", HELIUM),
        (GCC, "-mcpu=cortex-m55 -mfloat-abi=soft", "-Og -mpure-code", DSP),
        (GCC, M4, f"-Os {PROTECTED} -fno-omit-frame-pointer", DSP),
        (GCC, M4, f"-Os {AS_GCC_7}", DSP),
        (GCC, M4, "-Ofast -mlong-calls", DSP),
        (GCC, "-mcpu=cortex-m33+nodsp -mfloat-abi=soft", "-O2", PORTABLE),
        pytest.param(CLANG, M55, f"-O2 -munaligned-access {PROTECTED}", HELIUM, marks=with_clang),
        pytest.param(CLANG, M4, "-O0 -munaligned-access", DSP, marks=with_clang),
        pytest.param(CLANG, M4, "-Oz -munaligned-access", DSP, marks=with_clang),
    ],
    ids=lambda value: str(value).split(" --target")[0],
)
def test_the_bytes_are_right_and_slower_kernels_are_announced(
    folder, compiler, core, flags, kernels
):
    status, said = run(folder, compiler, core, flags, kernels)
    assert status == RIGHT
    assert "net runs slower kernels" in said if kernels else not said


@pytest.mark.parametrize("compiler", [GCC, pytest.param(CLANG, marks=with_clang)])
def test_unaligned_access_may_be_trapped(folder, compiler):
    status, said = run(folder, compiler, M4, "-Os -mno-unaligned-access", PORTABLE, traps=True)
    assert status == RIGHT and "needs -munaligned-access" in said


def test_the_runs_notice_unaligned_access_and_a_changed_r9(folder):
    assert run(folder, GCC, M4, "-O0", DSP, traps=True)[0] == FAULT
    assert run(folder, GCC, M4, "-O0", DSP, watches_r9=True)[0] == R9_CHANGED


@pytest.mark.parametrize(
    "compiler", [GCC, pytest.param(f"{CLANG} -munaligned-access", marks=with_clang)]
)
def test_a_reserved_r9_stops_the_build_and_the_way_out_keeps_it(folder, compiler):
    for core, level in ((M4, "-Os"), (M55, "-O0")):
        done = shell(folder, f"{compiler} {core} {level} -ffixed-r9 -c net.c", check=False)
        assert done.returncode and "This build reserves r9. Define NET_NO_ASSEMBLY." in done.stderr
    flags = "-Os -ffixed-r9 -DNET_NO_ASSEMBLY"
    assert run(folder, compiler, M4, flags, PORTABLE, watches_r9=True) == (RIGHT, "")


def test_big_endian(folder):
    gcc = f"{GCC} -mcpu=cortex-a15 -mbig-endian -mbe8 -O1 -w -DEXPECTED={PORTABLE}"
    shell(folder, f"{gcc} -nostdlib -Ttext=0x40010000 big_endian.c caller.c net.c -o a.elf")
    assert shell(folder, f"{QEMU} -M virt -cpu cortex-a15 -kernel a.elf", False).returncode == RIGHT


def test_a_fallback_is_the_code_for_the_slower_core(folder, tmp_path):
    for cpu, core in (("cortex-m4", M4), (None, M3)):
        write_c(folder / "model.tflite", tmp_path, "net", cpu, "speed")
        alone, behind_helium = (
            shell(place, f"{GCC} {core} -E -P net.c").stdout for place in (tmp_path, folder)
        )
        assert alone.split() == re.sub("#pragma message.*", "", behind_helium).split()


@needs("avr-gcc")
def test_the_ram_of_an_avr_includes_the_constants(folder):
    avr = "avr-gcc -mmcu=atmega1284p"
    shell(folder, f"{avr} -Os {WARNINGS} -c net.c")
    sections = shell(folder, "avr-size -A net.o").stdout
    used = sum(map(int, re.findall(r"\.(?:rodata|data|bss)\S* +(\d+)", sections)))
    stated = re.search(r"NET_RAM_BYTES (\d+)", shell(folder, f"{avr} -E -dM net.h").stdout)[1]
    assert used <= int(stated) < used + 100
    done = shell(folder, f'{avr} -DNET_WEIGHTS_SECTION=".progmem" -E net.c', check=False)
    assert done.returncode and "#error" in done.stderr
