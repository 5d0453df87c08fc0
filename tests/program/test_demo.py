import json

from helpers import ROOT, run

DEMO = ROOT / "examples" / "fashion_mnist"


def assert_learns(demo, logs, **options):
    flags = (
        "--model ViT-fashion.json --train-data train-{0..3}.tar.gz --epochs 2 --batch-size 128 --lr 1e-3 --warmup 30"
    )
    run("train", *flags.split(), "--grad-clip-norm", 1, "--logs", logs, "--name", "a", cwd=demo, **options)
    data = "--zeroshot-data test.tar.gz --classnames classnames.txt --templates templates.txt"
    result = run("eval", "--pretrained", logs / "a/checkpoints/epoch_2.pt", *data.split(), cwd=demo, **options)
    assert json.loads(result.stdout)["zeroshot-top1"] > 0.6


def test_a_short_run_on_the_demos_data_learns(tmp_path):
    assert_learns(DEMO, tmp_path)


def test_the_demos_data_is_small():
    assert sum(path.stat().st_size for path in DEMO.iterdir()) < 5_000_000
