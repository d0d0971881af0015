"""ports/arduino, from its zip, on an emulated Cortex-M4. With -s, this prints what it costs."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow
FIRMWARE = Path(__file__).with_name("firmware")
PORT = Path(__file__).parents[2] / "ports/arduino"
# Arduino's boards compile a library at -Os, and drop what is not used.
FLAGS = """-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Os -fno-exceptions
-ffunction-sections -fdata-sections -Wall -Wextra -Wdouble-promotion -Werror -IFilterFM/src"""
QEMU = """qemu-system-arm -machine mps2-an386 -nographic -nic none -semihosting -icount shift=0
-kernel firmware.elf"""


def run(folder, *command):
    return subprocess.check_output(
        command, cwd=folder, stdin=subprocess.DEVNULL, text=True, timeout=300
    )


@pytest.fixture(scope="module")
def folder(need, case, tmp_path_factory):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    folder = tmp_path_factory.mktemp("arduino")
    run(folder, sys.executable, "-S", PORT / "build.py")  # With no installed package.
    with zipfile.ZipFile(folder / "FilterFM.zip") as archive:
        archive.extractall(folder)
    sources = [*folder.rglob("*.c"), *folder.rglob("*.cpp"), FIRMWARE / "main.cpp"]
    linking = ["--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections", f"-T{FIRMWARE}/link.ld"]
    run(folder, "arm-none-eabi-gcc", *FLAGS.split(), *sources, *linking, "-lm", "-ofirmware.elf")
    np.column_stack([case.y[:, 0], case.dt]).astype("<f4").tofile(folder / "rows")
    run(folder, *QEMU.split())
    return folder


@pytest.fixture(scope="module")
def answers(folder):
    """For each row: the estimates of two filters, and the first one's instructions."""
    return np.fromfile(folder / "answers", "<f4").reshape(-1, 9).T[..., None]


def test_it_gives_the_main_packages_numbers(answers, case, micro):
    case.check(answers[:4], micro, [0])
    case.check(answers[4:8], micro, [0], steadiness=0.6, expect_outliers=True)


def test_it_fits_a_small_board_with_no_heap_and_no_double(folder, answers):
    code, data, _ = map(int, run(folder, "arm-none-eabi-size", "firmware.elf").split()[6:9])
    channel, stack = np.fromfile(folder / "sizes", "<f4")
    print(f"\nflash {code + data} B, a channel {channel:.0f} B, stack {stack:.0f} B")
    print(f"instructions a reading: mean {answers[8].mean():.0f}, most {answers[8].max():.0f}")
    assert code + data <= 96 * 1024 and channel <= 2 * 1024 and 0 < stack <= 4 * 1024
    assert data < 256  # So the weights are not in RAM.
    symbols = run(folder, "arm-none-eabi-nm", "firmware.elf")
    assert not re.findall(r"\w*(?:alloc|sbrk|printf|aeabi_d|aeabi_\w+2d)\w*", symbols)


def test_the_example_sketch_compiles(folder):
    sketch = folder / "FilterFM/examples/Smooth/Smooth.ino"
    as_cpp = ["-std=gnu++11", "-include", FIRMWARE / "Arduino.h", "-xc++", "-fsyntax-only"]
    run(folder, "arm-none-eabi-gcc", *FLAGS.split(), *as_cpp, sketch)
    assert sketch.read_text() in (PORT / "README.md").read_text()


def test_its_saved_state_carries_on_in_python(folder, lite, case):
    moved, kept = lite.Filter(1, "micro"), lite.Filter(1, "micro")
    moved.restore((folder / "saved").read_bytes())
    kept.advance(case.y[:, 0], case.dt)
    later = case.y[-50:, 0]
    np.testing.assert_allclose(moved.advance(later).value, kept.advance(later).value, atol=2e-3)
