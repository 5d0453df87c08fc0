"""Runs clang-tidy on every source of a build. A pass is remembered by content, across checkouts."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "diptych" / "tidy"
# These decide the checks, the tool and every header that is not the project's.
SETTINGS = [ROOT / ".clang-tidy", ROOT / ".ci/environment.yml", ROOT / "environment.yml", Path(__file__)]


def with_own_headers(source: Path) -> list[Path]:
    found = [source]
    for path in found:
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            candidates = [ROOT / folder / name for folder in ("src", "include", "tests", "bench")]
            found += [header for header in candidates if header.exists() and header not in found]
    return found


def clang_flags(command: str) -> list[str]:
    """GCC's command line as clang needs it: with GCC's own standard library, and without its precompiled header."""
    compiler, *words = shlex.split(re.sub(r" -Winvalid-pch| -include \S*cmake_pch\S*", "", command))
    prefix = Path(compiler).parents[1]
    target = subprocess.check_output([compiler, "-dumpmachine"], text=True).strip()
    toolchain = [f"--target={target}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix / target / 'sysroot'}"]
    return [*words[: words.index("-o")], *toolchain, f"-isystem{prefix / 'include'}"]


def true_place(place: re.Match[str]) -> str:
    """The file and line that a line of a joined source came from. clang-tidy itself ignores #line."""
    lines = Path(place[1]).read_text().split("\n")[: int(place[2])]
    start = max(number for number, line in enumerate(lines, 1) if line.startswith("#line 1 "))
    return f"{shlex.split(lines[start - 1])[2]}:{len(lines) - start}"


def check(clang_tidy: str, entry: dict[str, str]) -> bool:
    source = Path(entry["file"])
    flags = clang_flags(entry["command"])
    digest = hashlib.sha256(" ".join([str(source), *flags]).replace(str(ROOT), "").encode())
    for path in SETTINGS + with_own_headers(source):
        digest.update(path.read_bytes())
    passed = CACHE / digest.hexdigest()
    if passed.exists():
        return True
    result = subprocess.run([clang_tidy, "--quiet", source, "--", *flags], capture_output=True, text=True)
    if result.returncode != 0:
        print(re.sub(r"(\S+\.tidy\.cpp):(\d+)", true_place, result.stdout or result.stderr), flush=True)
        return False
    passed.touch()
    return True


def joined(entry: dict[str, str]) -> dict[str, str]:
    """A unity source with its files pasted in, since some checks see only the main file. The #undef makes
    readability-duplicate-include start afresh."""
    if "/Unity/" not in entry["file"]:
        return entry
    unity = Path(entry["file"])
    sources = re.findall(r'^#include "(.+)"', unity.read_text(), re.MULTILINE)
    parts = [f'#undef NEXT_FILE\n#line 1 "{os.path.relpath(file, ROOT)}"\n{Path(file).read_text()}' for file in sources]
    pasted = unity.with_suffix(".tidy.cpp")
    pasted.write_text("".join(parts))
    return entry | {"file": str(pasted)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    entries = json.loads((args.build / "compile_commands.json").read_text())
    build = args.build.resolve()
    entries = [joined(one) for one in entries if "/Unity/" in one["file"] or build not in Path(one["file"]).parents]
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(lambda entry: check(args.clang_tidy, entry), entries))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} sources are clean")
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main()
