"""Copies diptych's libraries out of a conda environment: copy_libraries.py ENVIRONMENT PREFIX [--required].

The copy has no LibTorch and no compiler, so it goes with any. It can be moved, and needs only the C library."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGES = {
    *"cli11 giflib libarchive libcurl libhwy libiconv libjpeg-turbo libpng libtiff".split(),
    *"libsentencepiece libutf8proc libwebp-base nlohmann_json openssl pcre2 yaml-cpp zlib".split(),
}
OPTIONAL_PACKAGES = set("libarrow libavif libavif16 libboost-headers libheif libparquet".split())  # These are large.
WANTED = re.compile(
    r"include/.*|(lib|share)/cmake/(?!libjpeg|pcre2|WebP|PNG|OpenSSL|CURL|zlib|tiff|libavif|libheif|Arrow|Parquet).*|lib/[^/]*\.so[.\d]*"
)


def copy(source: Path, environment: Path, prefix: Path) -> None:
    """A link stays one, and its target is copied too."""
    target = prefix / source.relative_to(environment)
    if os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target, follow_symlinks=False)
    if source.is_symlink():
        copy(source.parent / source.readlink(), environment, prefix)


def libraries_loaded_by(files: list[Path], environment: Path) -> set[Path]:
    """Those of the environment, under the names that they are asked for by."""
    listing = subprocess.check_output(["ldd", *files], text=True)
    loaded = [Path(path).parent.resolve() / Path(path).name for path in re.findall(r"=> (/.*) \(", listing)]
    return {path for path in loaded if path.is_relative_to(environment)}


def main() -> None:
    environment, prefix = (Path(argument).resolve() for argument in sys.argv[1:3])
    packages = PACKAGES if "--required" in sys.argv else PACKAGES | OPTIONAL_PACKAGES
    shutil.rmtree(prefix, ignore_errors=True)
    records = [json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json")]
    files = [name for record in records if record["name"] in packages for name in record["files"]]
    # They were built with a newer C++ library than the system's compiler may bring, and the linker must see that one.
    wanted = [environment / name for name in [*filter(WANTED.fullmatch, files), "lib/libstdc++.so"]]
    for path in [*wanted, *libraries_loaded_by([path for path in wanted if path.suffix == ".so"], environment)]:
        copy(path, environment, prefix)


if __name__ == "__main__":
    main()
