"""Builds generated C for a Cortex-M4, runs its self-test under QEMU, and gives flash and RAM."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import lingvo_lite as ll
from benchmarks import models
from benchmarks.common import print_table

GCC = ("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-std=c99", "-O2", "-Wall", "-Wextra")
QEMU = ("qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-kernel")
VECTORS = """
void _start(void);
__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20400000, (void *)_start};
"""


def measure(path: Path, folder: Path) -> list[str]:
    def run(*words: str) -> str:
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(words, cwd=folder, check=True, timeout=300, **options).stdout

    ll.generate_c(path, folder)
    (folder / "vectors.c").write_text(VECTORS)
    run(*GCC, "-Werror", "-c", "net.c")
    linking = "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm"
    run(*GCC, "net.o", "net_test.c", "vectors.c", *linking)
    code, data, zeros = map(int, run("arm-none-eabi-size", "net.o").splitlines()[1].split()[:3])
    return [path.stem, f"{code + data:,}", f"{data + zeros:,}", run(*QEMU, "a.out").strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, an int8 DS-CNN")
    paths = parser.parse_args().files
    with tempfile.TemporaryDirectory() as folder:
        if not paths:
            model, paths = ll.models.ds_cnn((49, 10, 1), 12).Instantiate(), [Path(folder, "ds_cnn")]
            ll.export(model, paths[0], "int8", models.inputs("", model, 16))
        rows = [measure(path, Path(folder)) for path in paths]
    print_table(["File", "Flash", "RAM", "Self-test"], rows)


if __name__ == "__main__":
    main()
