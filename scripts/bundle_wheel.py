"""Puts the libraries that an unpacked wheel loads into it: bundle_wheel.py ENVIRONMENT FOLDER.

Each gets a name of its own, since the process may already have an older one under the usual name. libstdc++ is the
exception, because two in one process corrupt each other. conda-forge's libraries need a newer one than most systems
have, which auditwheel refuses, so a small library takes its place, adds what is missing and loads the system's."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bundle_libraries import copy_licences

# PyTorch has loaded these by then, and a process can have only one of each.
SHARED = re.compile(r"lib(torch.*|c10|gomp|gcc_s)\.so.*")
LIBSTDCXX = "libstdc++.so.6"
# GCC 12's, as manylinux_2_35 has them.
NEWEST_VERSIONS = {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)}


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
        if not copy.exists() and name != LIBSTDCXX:
            shutil.copy(source / name, copy)
            subprocess.run(["strip", "--strip-debug", copy], check=True)
            patchelf("--set-soname", copy.name, copy)
            copied |= {(source / name).resolve(), *bundle(copy, "$ORIGIN", source, folder)}
    patchelf("--force-rpath", "--set-rpath", run_path, file)
    return copied


def add_libstdcxx(files: list[Path], compiler: Path, output: Path) -> None:
    """It declares every version that the files ask for, and fails to link unless it defines all the newer symbols."""
    listing = subprocess.check_output(["objdump", "--dynamic-syms", *files], text=True)
    newer: dict[str, set[str]] = {}
    for family, version, symbol in re.findall(r"\*UND\*.*\((GLIBCXX|CXXABI)_([\d.]+)\) +(\S+)", listing):
        is_newer = tuple(map(int, version.split("."))) > NEWEST_VERSIONS[family]
        newer.setdefault(f"{family}_{version}", set()).update([symbol] if is_newer else [])
    with tempfile.NamedTemporaryFile("w") as script:
        script.writelines(f"{name} {{ {''.join(f'{one};' for one in symbols)} }};\n" for name, symbols in newer.items())
        script.flush()
        options = f"-Wl,--version-script={script.name},--no-undefined-version,-soname,{output.name}"
        source = Path(__file__).with_name("libstdcxx_additions.cpp")
        subprocess.run([compiler, "-std=c++20", "-O2", "-shared", "-fPIC", source, options, "-o", output], check=True)
    patchelf("--remove-rpath", output)


def replace_in(file: Path, pattern: str, text: str) -> None:
    file.write_text(re.sub(pattern, text, file.read_text(), count=1))


def main() -> None:
    environment, wheel = (Path(argument).resolve() for argument in sys.argv[1:])
    (module,), (information,) = wheel.glob("diptych/_native*.so"), wheel.glob("*.dist-info")
    folder = module.parent / "libraries"
    folder.mkdir()
    libraries = bundle(module, "$ORIGIN/libraries:$ORIGIN/../torch/lib", environment / "lib", folder)
    add_libstdcxx([module, *folder.iterdir()], environment / "bin/g++", folder / f"diptych-{LIBSTDCXX}")
    patchelf("--add-needed", LIBSTDCXX, module)  # At the front, before LibTorch: see cmake/torch.cmake.
    copy_licences(environment, libraries, folder / "licences")
    torch = (module.parent / "torch_version.txt").read_text().strip()
    replace_in(information / "METADATA", r"Requires-Dist: torch.*", f"Requires-Dist: torch=={torch}.*")
    replace_in(information / "WHEEL", "linux_x86_64", "manylinux_2_35_x86_64")


if __name__ == "__main__":
    main()
