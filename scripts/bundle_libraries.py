"""Frees an installed diptych from the conda environment that built it: bundle_libraries.py ENVIRONMENT PREFIX.

It copies what the program loads into PREFIX/lib/diptych, with the licences, and points the run paths there."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from copy_libraries import libraries_loaded_by

# MKL chooses among these by the processor, while it runs.
OPENED_LATER = re.compile(r"libmkl_(vml_)?(def|cmpt|mc3|avx2|avx512|avx10)\.so\.\d+")


def copy_licences(environment: Path, libraries: set[Path], folder: Path) -> None:
    """The texts come from conda's cache of packages, if that still has them."""
    names = {str(path.relative_to(environment)) for path in libraries}
    lines = []
    for file in sorted(environment.glob("conda-meta/*.json")):
        record = json.loads(file.read_text())
        if names.isdisjoint(record["files"]):
            continue
        lines.append(f"{record['name']} {record['version']}: {record.get('license', 'see conda-forge')}\n")
        texts = Path(record.get("extracted_package_dir", file)) / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, folder / record["name"], dirs_exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README").write_text(
        "The libraries that come with diptych are conda-forge's builds of:\n\n" + "".join(lines)
    )


def main() -> None:
    environment, prefix = (Path(argument).resolve() for argument in sys.argv[1:])
    program, folder = prefix / "bin/diptych", prefix / "lib/diptych"
    libraries = {path.resolve() for path in libraries_loaded_by([program], environment)}
    libraries |= {path.resolve() for path in (environment / "lib").iterdir() if OPENED_LATER.fullmatch(path.name)}
    # With all their names: ldd lists only the first, and the system's libgomp must not take the place of a link.
    for path in (environment / "lib").iterdir():
        if path.resolve() in libraries:
            (folder / path.name).unlink(missing_ok=True)  # A running program keeps the old one.
            if path.is_symlink():
                (folder / path.name).symlink_to(path.resolve().name)
            else:
                shutil.copy(path, folder)
    for file, run_path in [(program, "$ORIGIN/../lib/diptych"), (folder / "libdiptych.so", "$ORIGIN")]:
        subprocess.run([environment / "bin/patchelf", "--force-rpath", "--set-rpath", run_path, file], check=True)
    copy_licences(environment, libraries, prefix / "share/doc/diptych/libraries")


if __name__ == "__main__":
    main()
