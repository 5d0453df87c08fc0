import argparse
import contextlib
import json
import os
import pty
import re
import select
import shutil
import subprocess

import pytest
import torch
from helpers import BIN, TINY, error_of, need, run
from PIL import Image


@pytest.fixture(scope="module")
def mistakes(tiny, pairs, shards, tmp_path_factory):
    """A folder of bad input, next to a little that is good."""
    folder = tmp_path_factory.mktemp("mistakes")
    torch.save(tiny.peer.state_dict(), folder / "good.pt")
    torch.save({"state_dict": {}, "args": argparse.Namespace()}, folder / "code.pt")
    Image.new("1", (20000, 20000)).save(folder / "huge.png")
    contents = {
        "cut.pt": (folder / "good.pt").read_bytes()[:100_000],
        "cut.safetensors": tiny.weights.read_bytes()[:100_000],
        "cut.tar": (shards / "0.tar").read_bytes()[:20_000],
        "cut.tar.gz": (shards / "0.tar.gz").read_bytes()[:5_000],
        "good.tsv": pairs.table.read_bytes(),
        "empty.csv": b"filepath,title\n",
        "empty.tar": b"",
        "text.jpg": b"<html>",
        "cyrillic.txt": "кошка".encode("cp1251"),
        "photo.HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
        "pairs.xlsx": b"PK\3\4",
        "tiny.json": json.dumps(TINY).encode(),
        "broken.json": b'{"embed_dim": ',
        "typo.json": json.dumps(TINY | {"text_cfg": {"wdith": 8}}).encode(),
        "sines.json": json.dumps(TINY | {"vision_cfg": {"pos_embed_type": "sin_cos_2d"}}).encode(),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    (folder / "nothing").mkdir()
    return folder


TRAIN = "train --model tiny.json --train-data good.tsv --batch-size 4 --logs none "
LABEL = "classify --model tiny.json --pretrained good.pt "
SEARCH = "search --model tiny.json --pretrained good.pt "
EMBED = "embed --model tiny.json --pretrained good.pt --output x.npy "


@pytest.mark.parametrize(
    ("command", "status", "named"),
    [
        ("", 2, "no command"),
        ("fly", 2, "'fly'"),
        (TRAIN + "--learning-rate 1", 2, "unknown flag --learning-rate"),
        (TRAIN + "--l 1", 2, "--l could be"),
        (TRAIN + "stray", 2, "stray"),
        (TRAIN + "--lr", 2, "--lr"),
        (TRAIN + "--name --epochs", 2, "--name"),
        (TRAIN + "--lr fast", 2, "--lr: 'fast' is not a number"),
        (TRAIN + "--batch-size 0", 2, "--batch-size"),
        (TRAIN + "--precision fp8", 2, "'fp8' is not one of"),
        (TRAIN + "--precision int8", 2, "int8 only evaluates and embeds"),
        ("models ViT-B-33", 2, "unknown model 'ViT-B-33'"),
        ("models tiny.json tiny.json", 2, "tiny.json"),
        ("models --profile", 2, "--profile needs a model"),
        ("models tiny.json --threads 1", 2, "--threads needs --profile"),
        ("models tiny.json --profile --precision int8", 2, "int8"),
        (TRAIN + "--pretrained-image", 1, "--pretrained-image: it is for a tower of timm's"),
        (TRAIN + "--task classify --siglip", 2, "--siglip: this flag is for CLIP models"),
        (TRAIN + "--loss-dist-impl ring", 2, "'ring' is not one of bidir"),
        (TRAIN + "--force-image-size 32 32 32", 2, "one side, or the height and the width"),
        (TRAIN + "--force-image-size 4", 1, "patch_size is larger than the image"),
        (TRAIN + "--force-patch-dropout 1", 2, "--force-patch-dropout"),
        (TRAIN + "--model RN50 --force-patch-dropout 0.5", 1, "a convolutional network has no patches to drop"),
        (TRAIN + "--model RN50 --lock-image --lock-image-unlocked-groups 1", 2, "a ResNet, which is locked whole"),
        (TRAIN + "--siglip --distill-pretrained good.pt", 2, "--siglip cannot go with a teacher"),
        (TRAIN + "--distill-pretrained good.pt", 1, "the teacher: good.pt does not say what model"),
        ("export --model tiny.json --pretrained good.pt --output out --blend 2", 2, "--blend"),
        ("export --model tiny.json --pretrained good.pt --output out --blend 1 --start cut.pt", 1, "cut.pt"),
        (TRAIN + "--opt timm/lion", 2, "--opt"),
        (TRAIN + "--report-to mlflow", 2, "'mlflow' is not one of tensorboard, wandb"),
        (TRAIN + "--dist-backend nccl", 2, "'nccl' is not available"),
        (TRAIN + "--remote-sync /backup --logs logs", 2, "such as s3://bucket/runs"),
        (TRAIN + "--aug-cfg flip=1", 2, "unknown key 'flip'"),
        (TRAIN + "--aug-cfg use_timm=True re_prob=1.2", 2, "re_prob"),
        (TRAIN + "--aug-cfg use_timm=True re_prob=0.2 re_count=1.5", 2, "re_count"),
        (TRAIN + "--aug-cfg use_timm=True hflip=0.5", 2, "unknown key 'hflip'"),
        (TRAIN + "--lr-scheduler const-cooldown", 2, "--epochs-cooldown"),
        (TRAIN + "--dataset-resampled", 2, "only to WebDataset"),
        (TRAIN + "--model ViT-B-33", 2, "unknown model 'ViT-B-33'"),
        (TRAIN + "--model ViTamin-S", 2, "ViTamin-S has a ViTamin image tower"),
        (TRAIN + "--model ViT-B-32 --pretrained nope", 1, "laion2b_s34b_b79k"),
        (TRAIN + "--model broken.json", 1, "broken.json: not valid JSON"),
        (TRAIN + "--model typo.json", 1, "unknown key text_cfg.wdith"),
        (TRAIN + "--model sines.json", 1, 'vision_cfg.pos_embed_type = "sin_cos_2d" is not built yet'),
        (TRAIN + "--model local-dir:nothing", 1, "open_clip_config.json"),
        (TRAIN + "--device cuda", 1, "'cuda' is not available"),
        (TRAIN + "--image-std 0", 1, "std"),
        (TRAIN + "--resume gone.pt", 1, "gone.pt: No such file"),
        (TRAIN + "--resume cut.pt", 1, "cut.pt: the file is truncated"),
        (TRAIN + "--train-data gone.csv", 1, "gone.csv: No such file"),
        (TRAIN + "--train-data empty.csv", 1, "empty.csv: the table has no rows"),
        (TRAIN + "--train-data empty.tar", 1, "empty.tar"),
        (TRAIN + "--train-data cut.tar", 1, "shard cut.tar"),
        (TRAIN + "--train-data cut.tar.gz --train-num-samples 99", 1, "shard cut.tar.gz"),
        (TRAIN + "--train-data gone-{0..1}.tar --train-num-samples 99", 1, "gone-0.tar, gone-1.tar"),
        (TRAIN + "--train-data pipe:false --train-num-samples 99", 1, "pipe:false: the command exited with status 1"),
        (TRAIN + "--val-data gone.tar", 1, "gone.tar"),
        (TRAIN + "--val-data empty.tar --epochs 0", 1, "empty.tar"),
        (TRAIN + "--aug-cfg scale=(0.5,1.0", 2, "scale"),
        (TRAIN + "--imagenet-val nothing", 1, "nothing has no class folders"),
        (TRAIN + "--batch-size 17", 1, "has 16 samples"),
        (TRAIN + "--logs good.tsv/logs", 1, "good.tsv/logs"),
        (EMBED + "--images text.jpg", 1, "text.jpg: not a JPEG"),
        (
            EMBED + "--images huge.png",
            1,
            "huge.png: the image has 20000x20000 pixels, more than the limit of 178956970",
        ),
        (EMBED + "--images nothing", 1, "no images in nothing"),
        (EMBED + "--images gone.png", 1, "gone.png"),
        (EMBED + "--texts cyrillic.txt", 1, "cyrillic.txt line 1"),
        (EMBED + "--images photo.HEIC", 1, "photo.HEIC: cannot decode the HEIC"),
        (TRAIN + "--train-data pairs.xlsx", 2, "Save the sheet as CSV"),
        ("data check pairs.xlsx", 1, "Save the sheet as CSV"),
        ("data", 2, "data check, data score"),
        ("data pack good.tsv", 2, "--output"),
        ("data pack good.tsv --output .", 1, "is there already"),
        ("data pack good.tsv --output out --val-fraction 0.01", 2, "leaves one side empty"),
        ("data pack cut.tar --output out", 1, "cut.tar"),
        ("data pack . --output out", 1, "no .txt captions"),
        ("report good.tsv", 1, "no training steps"),
        ("report nothing", 1, "nothing/out.log"),
        ("completion tcsh", 2, "'tcsh' is not one of bash, zsh"),
        (LABEL + "text.jpg", 2, "--labels cat,dog"),
        (LABEL + "text.jpg --labels gone.txt", 2, "two or more"),
        (LABEL + "text.jpg --labels cat,dog,Cat", 2, "'Cat' twice"),
        (SEARCH + "text.jpg", 2, "what to look for"),
        (SEARCH + "text.jpg gone.jpg", 1, "gone.jpg"),
        (SEARCH + "text.jpg dog", 1, "none of the images"),
        ("eval --model tiny.json --pretrained good.pt --clip-benchmark nothing", 1, "test/nshards.txt"),
        ("trian", 2, "Did you mean train?"),
        ("pack", 2, "Did you mean data pack?"),
        (TRAIN + "--batch_size 1", 2, "Did you mean --batch-size?"),
        (TRAIN + "--model vit-b32", 2, "Did you mean ViT-B-32?"),
        (TRAIN + "--model ViT-B-32 --pretrained laion2b_s34_b79k", 1, "Did you mean laion2b_s34b_b79k?"),
        (EMBED + "--texts good.tsv --pretrained=", 2, "no weights"),
        (EMBED + "--texts good.tsv --model=", 2, "good.pt does not say what model"),
        (EMBED + "--texts good.tsv --pretrained cut.safetensors", 1, "truncated"),
        (EMBED + "--texts good.tsv --pretrained code.pt", 1, "argparse.Namespace"),
        (EMBED + "--texts good.tsv --pretrained good.tsv", 1, "neither a safetensors nor a PyTorch file"),
    ],
)
def test_bad_input_gets_one_line(command, status, named, mistakes):
    before = sorted(mistakes.iterdir())
    assert named in error_of(*command.split(), status=status, cwd=mistakes)
    assert sorted(mistakes.iterdir()) == before


def test_a_job_is_not_quietly_run_on_less_than_it_was_given(mistakes):
    job = (*TRAIN.split(), "--epochs", 1)
    assert "--device cpu" in error_of(*job, env={"SLURM_JOB_GPUS": "0,1"}, cwd=mistakes)
    run(*job, "--device", "cpu", env={"SLURM_JOB_GPUS": "0,1"}, cwd=mistakes)


def test_every_flag_of_open_clip_is_known_with_its_default(mistakes, tmp_path):
    from open_clip_train.params import parse_args

    flags = ("--dataset-type", "synthetic", "--train-num-samples", "64", "--model", "ViT-S-32-alt", "--epochs", "0")
    run("train", *flags, "--logs", tmp_path, "--name", "a")
    ours = dict(line.partition(": ")[::2] for line in (tmp_path / "a/params.txt").read_text().splitlines())
    theirs = vars(parse_args(flags))
    differing = {key for key, value in theirs.items() if ours[key] != str(value)}
    assert len(theirs) == 90 and differing == {"device", "precision", "csv_separator", "logs", "name"}


def test_flags_are_read_as_argparse_does(mistakes, tmp_path):
    flags = (
        f"--logs {tmp_path} --epochs 7 --epochs=1 --warm 1_0 --seed -3 --image-mean 9 9 9 --image-mean 0.5 --aug-cfg"
    )
    log = run(*TRAIN.split(), *flags.split(), "--local-loss", "--opt", "adamw", "--pretrained", "", cwd=mistakes).stderr
    (folder,) = tmp_path.iterdir()
    assert re.fullmatch(r"\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d-model_tiny.json-lr_0.0005-b_4-j_4-p_fp32", folder.name)
    params = set((folder / "params.txt").read_text().splitlines())
    assert {"epochs: 1", "warmup: 10", "seed: -3", "image_mean: [0.5]", "local_loss: True"} <= params
    assert "--local-loss differs from open_clip" in log and (folder / "out.log").read_text() == log


def test_every_command_has_an_example_with_its_own_flags():
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", run("--help").stdout, re.MULTILINE)
    assert len(commands) == 19
    for command in commands:
        text = run(*command.split(), "--help").stdout
        flags, example = text.split("Example:")
        assert f"diptych {command} " in example
        assert set(re.findall(r"--[\w-]+", example)) <= set(re.findall(r"--[\w-]+", flags))


@pytest.mark.parametrize(
    ("shell", "start"),
    [("bash --norc -i", ""), ("zsh -f -i", "autoload -U compinit; compinit -u -D; ")],
)
def test_a_shell_completes_a_command(shell, start, tmp_path):
    name = shell.split()[0]
    need(shutil.which(name), name)
    (tmp_path / "captions.csv").touch()
    typed = {
        "da\tpa\tcap\t--val-f\t": "data pack captions.csv --val-fraction",
        "train --config fine\t--model ViT-B-32-2\t--pretrained d\t--prec\tamp_bfl\t": (
            "train --config finetune --model ViT-B-32-256 --pretrained datacomp_s34b_b86k --precision amp_bfloat16"
        ),
    }
    ours, theirs = pty.openpty()
    env = {"PATH": f"{BIN}:/usr/bin:/bin", "TERM": "xterm", "HOME": str(tmp_path)}
    with subprocess.Popen(
        ["setsid", "-c", *shell.split()], stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path, env=env
    ) as process:
        # Ctrl-A goes to the start of the line, so that it is written down and not run.
        lines = "".join(f"diptych {keys}\x01echo >>lines \n" for keys in typed)
        os.write(ours, f"{start}source <(diptych completion {name})\n{lines}exit\n".encode())
        os.close(theirs)
        with contextlib.suppress(OSError):  # Which is how the terminal says that the shell has gone.
            while select.select([ours], [], [], 120)[0]:
                os.read(ours, 65536)
        process.kill()
    os.close(ours)
    assert (tmp_path / "lines").read_text().splitlines() == [f"diptych {line}" for line in typed.values()]


def test_a_terminal_gets_a_bar_and_a_file_does_not(mistakes):
    command = [*TRAIN.split(), "--dataset-type", "synthetic", "--train-num-samples", "4000", "--epochs", "1"]
    assert not re.search("[\r\x1b]", run(*command, "--stop-after-steps", 100, cwd=mistakes).stderr)
    ours, theirs = pty.openpty()
    with subprocess.Popen([BIN / "diptych", *command], stderr=theirs, cwd=mistakes, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        try:
            while b" left" not in shown:
                shown += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
    assert re.search(rb"Epoch 0 \[[= ]{20}\] \d+/1000 steps, \d+:\d\d left", shown)
