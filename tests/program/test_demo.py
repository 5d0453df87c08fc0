import json

from helpers import ROOT, run

DEMO = ROOT / "examples" / "fashion_mnist"


def test_a_short_run_on_the_demos_data_learns(tmp_path):
    flags = "--epochs 2 --batch-size 128 --lr 1e-3 --warmup 30 --grad-clip-norm 1 --name a".split()
    run(
        "train",
        "--model",
        "ViT-fashion.json",
        "--train-data",
        "train-{0..3}.tar.gz",
        *flags,
        "--logs",
        tmp_path,
        cwd=DEMO,
    )
    prompts = ("--classnames", "classnames.txt", "--templates", "templates.txt")
    weights = tmp_path / "a/checkpoints/epoch_2.pt"
    result = run("eval", "--pretrained", weights, "--zeroshot-data", "test.tar.gz", *prompts, cwd=DEMO)
    assert json.loads(result.stdout)["zeroshot-top1"] > 0.6


def test_the_demos_data_is_small():
    assert sum(path.stat().st_size for path in DEMO.iterdir()) < 5_000_000
