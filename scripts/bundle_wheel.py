"""Puts the libraries that an unpacked wheel loads into it: bundle_wheel.py ENVIRONMENT FOLDER.

Each gets a name of its own, since the process may already have an older one under the usual name. auditwheel does the
same, but never for libstdc++, and conda-forge's libraries need a newer one than most systems have."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from bundle_libraries import copy_licences

# PyTorch has loaded these by then, and a process can have only one of each.
SHARED = re.compile(r"lib(torch.*|c10|gomp|gcc_s)\.so.*")


def patchelf(*arguments: str | Path) -> str:
    return subprocess.check_output(["patchelf", *arguments], text=True)


def bundle(file: Path, run_path: str, source: Path, folder: Path) -> set[Path]:
    """Copies what `file` loads from `source` to `folder`, and returns the originals."""
    copied = set()
    for name in patchelf("--print-needed", file).split():
        if SHARED.fullmatch(name) or not (source / name).exists():
            continue
        copy = folder / f"diptych-{name}"
        patchelf("--replace-needed", name, copy.name, file)
        if not copy.exists():
            shutil.copy(source / name, copy)
            subprocess.run(["strip", "--strip-debug", copy], check=True)
            patchelf("--set-soname", copy.name, copy)
            copied |= {(source / name).resolve(), *bundle(copy, "$ORIGIN", source, folder)}
    patchelf("--force-rpath", "--set-rpath", run_path, file)
    return copied


def replace_in(file: Path, pattern: str, text: str) -> None:
    file.write_text(re.sub(pattern, text, file.read_text(), count=1))


def main() -> None:
    environment, wheel = (Path(argument).resolve() for argument in sys.argv[1:])
    (module,), (information,) = wheel.glob("diptych/_native*.so"), wheel.glob("*.dist-info")
    folder = module.parent / "libraries"
    folder.mkdir()
    libraries = bundle(module, "$ORIGIN/libraries:$ORIGIN/../torch/lib", environment / "lib", folder)
    copy_licences(environment, libraries, folder / "licences")
    torch = (module.parent / "torch_version.txt").read_text().strip()
    replace_in(information / "METADATA", r"Requires-Dist: torch.*", f"Requires-Dist: torch=={torch}.*")
    replace_in(information / "WHEEL", "linux_x86_64", "manylinux_2_28_x86_64")


if __name__ == "__main__":
    main()
