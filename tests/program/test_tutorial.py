import os
import re
from pathlib import Path

import pytest
from helpers import BIN, ROOT, need, results, run
from transformers import CLIPModel

MODEL = "--model ViT-B-32 --pretrained openai"


@pytest.mark.parametrize("size", ["tiny", pytest.param("published", marks=pytest.mark.long)])
def test_the_tutorials_commands(size, tiny, tmp_path):
    need(Path("/usr/share/tuxpaint/stamps/animals").exists(), "the package tuxpaint-stamps-default")
    _install, *blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    script = "".join(blocks)
    assert MODEL in script
    if size == "tiny":
        script = script.replace(MODEL, " ".join(map(str, tiny.flags)))
    env = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    print(run("-e", "-c", script, program=["bash"], env=env, cwd=tmp_path, timeout=3600).stdout)
    first, *_, last = results(tmp_path / "logs/stamps")
    assert last["clip_val_loss"] < first["clip_val_loss"]
    assert all(
        "<figure>" in (tmp_path / f"{name}.html").read_text() for name in ["mistakes", "report", "animals", "found"]
    )
    assert (tmp_path / "stamps-clip/open_clip_config.json").exists()
    assert not any(CLIPModel.from_pretrained(tmp_path / "stamps-hf", output_loading_info=True)[1].values())
