"""What `make install` leaves, moved to another place, the C++ example that links it, and pip's build."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from families import peer_embeddings
from helpers import ROOT, run
from test_demo import DEMO, assert_learns
from test_layouts import published  # noqa: F401

PLAIN = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/nonexistent"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["make", "-C", ROOT, "install", f"PREFIX={folder / 'first'}"], check=True, capture_output=True)
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


def test_the_program_runs_the_demo_and_loads_only_glibc_from_elsewhere(prefix, tmp_path):
    program = ("env", "-i", "LD_DEBUG=libs", f"LD_DEBUG_OUTPUT={tmp_path}/loaded", prefix / "bin/diptych")
    assert_learns(shutil.copytree(DEMO, tmp_path / "demo"), tmp_path, program=program)
    searched = "".join(file.read_text() for file in tmp_path.glob("loaded.*"))
    loaded = set(re.findall(r"calling init: (\S+)", searched))
    foreign = {Path(path).name.split(".")[0] for path in loaded if not path.startswith(str(prefix))}
    assert any("libmkl_vml" in path for path in loaded) and str(ROOT) not in searched
    assert foreign <= {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libutil"}
    assert all((prefix / "share/doc/diptych" / name).stat().st_size for name in ["LICENSE", "libraries/README"])


def test_the_example_builds_with_the_systems_compiler(prefix, tiny, pairs, tmp_path):
    compiler = shutil.which("g++", path=PLAIN["PATH"]) or ROOT / ".deps/env/bin/g++"
    cmake = ROOT / ".deps/env/bin/cmake"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}"]
    for arguments in [["-S", ROOT / "examples/embed_image", "-B", tmp_path, *settings], ["--build", tmp_path]]:
        run(*arguments, program=[cmake], env=PLAIN)
    example = [tmp_path / "embed_image"]
    ours = run(tiny.config, tiny.weights, pairs.images[0], program=example).stdout.split()
    expected = peer_embeddings(tiny.peer, tiny.transform, tiny.tokenizer, pairs)[0]
    assert list(map(float, ours)) == pytest.approx(expected.tolist(), abs=1e-5)
    assert "gone.png" in run(tiny.config, tiny.weights, "gone.png", program=example, status=1).stderr


@pytest.mark.parametrize("file", ["bin/diptych", "src/libdiptych.so", "python/lib/*/site-packages/diptych/_native*.so"])
def test_libstdcxx_is_searched_before_libtorch(file):
    """See cmake/torch.cmake."""
    needed = re.findall(r"NEEDED +(\S+)", run("-p", next((ROOT / "build").glob(file)), program=["objdump"]).stdout)
    assert needed.index("libstdc++.so.6") < needed.index("libtorch.so")


def test_pips_isolated_build_finds_the_installed_torch(tmp_path):
    """On a project that is only that search, since the whole takes minutes to compile."""
    for name in ["pyproject.toml", "README.md", "LICENSE", "NOTICE"]:
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "python/diptych").mkdir(parents=True)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.24)\nproject(diptych VERSION 1.0 LANGUAGES NONE)\n"
        f'find_package(Python REQUIRED)\ninclude("{ROOT}/cmake/torch.cmake")\nadd_custom_target(_native)\n'
        f'file(WRITE "{tmp_path}/found" "${{python_torch}} ${{TORCH_VERSION}}")\n'
    )
    run("-m", "pip", "wheel", "--no-deps", ".", program=[sys.executable], cwd=tmp_path)
    folder, version = (tmp_path / "found").read_text().rsplit(" ", 1)
    assert folder == torch.__path__[0] and torch.__version__.startswith(version + ".")


def test_a_build_names_the_packages_that_it_lacks(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ["GIF", "hwy"]]
    flags = (
        "-S",
        ROOT,
        "-B",
        tmp_path,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={ROOT}/.deps/env",
        "-DDIPTYCH_WITH_TORCH=OFF",
    )
    log = run(*flags, *hidden, program=[ROOT / ".deps/env/bin/cmake"], status=1).stderr
    assert "apt-get install libgif-dev libhwy-dev\n" in log


@pytest.mark.long
def test_the_wheel_runs_beside_pytorchs_own(published, tmp_path):  # noqa: F811
    subprocess.run(["make", "-C", ROOT, "wheel"], check=True)
    run("-m", "venv", tmp_path / "venv", program=[sys.executable])
    python = (tmp_path / "venv/bin/python",)
    run("-m", "pip", "install", "--no-compile", *ROOT.glob("build/wheel/*.whl"), program=python)
    # This Python would find the newer one of its conda environment. LD_PRELOAD would hide the order of the libraries.
    (packages,), systems = tmp_path.glob("venv/lib/*/site-packages"), next(Path("/usr").glob("lib*/**/libstdc++.so.6"))
    (packages / "libstdcxx.pth").write_text(f"import ctypes; ctypes.CDLL('{systems}')")
    program = ("env", "-i", "LD_DEBUG=libs", f"LD_DEBUG_OUTPUT={tmp_path}/loaded", tmp_path / "venv/bin/diptych")
    assert_learns(shutil.copytree(DEMO, tmp_path / "demo"), tmp_path, program=program)
    for source in ["hf", "plain.heic"]:
        run(
            "embed",
            "--pretrained",
            tmp_path / "a/checkpoints/epoch_2.pt",
            "--images",
            published / source,
            "--output",
            tmp_path / f"{source}.npy",
            program=program,
        )
    loaded = re.findall(r"calling init: (\S+)", "".join(file.read_text() for file in tmp_path.glob("loaded.*")))
    assert [path for path in loaded if path.startswith((f"{ROOT}/build", f"{ROOT}/.deps/libraries"))] == []
