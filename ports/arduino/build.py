"""Packs the library with the core's source and the weights of `micro`. It needs no package.

python ports/arduino/build.py [FilterFM.zip]
"""

import argparse
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import shipped  # noqa: E402

# The Arduino IDE has no way to give a library flags, so they go at the top of the core's header.
SETTINGS = """#define FFM_FLOAT
#define FFM_NO_HEAP
#define FFM_MICRO_ONLY
#define FFM_BATCH 1
"""


def library() -> dict[str, str]:
    own = [HERE / "README.md", *HERE.glob("library.*"), *HERE.glob("src/*"), *HERE.rglob("*.ino")]
    return {path.relative_to(HERE).as_posix(): path.read_text("utf-8") for path in own} | {
        "LICENSE": (shipped.REPOSITORY / "LICENSE").read_text("utf-8"),
        "src/core/filterfm.h": SETTINGS + (shipped.CORE / "filterfm.h").read_text("utf-8"),
        "src/core/filterfm.c": shipped.core_source(),
        "src/core/weights.h": (shipped.CORE / "weights.h").read_text("utf-8"),
        "src/core/weights.c": shipped.weights_source("micro"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the Arduino and PlatformIO library.")
    parser.add_argument("zip", nargs="?", type=Path, default="FilterFM.zip")
    target, files = parser.parse_args().zip, library()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(f"FilterFM/{name}", text)
    print(f"Wrote {target}.")
