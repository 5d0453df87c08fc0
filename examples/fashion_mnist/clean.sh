#!/usr/bin/env bash
# Swaps 30% of the demo's captions, and wins most of the lost accuracy back by scoring and filtering. No other model is
# needed: after a short run, a model has learnt what most pairs agree on, and not yet the wrong ones by heart.
# Usage: clean.sh PROGRAM NEW_FOLDER [SEED]
set -euo pipefail
diptych=$1
out=$2
seed=${3:-0}
data=$(dirname "$0")
mkdir -p "$out"

# NAME DATA. Each run takes the same number of steps.
train() {
  "$diptych" train --model "$data/ViT-fashion.json" --train-data "$2" --train-num-samples 8000 --epochs 4 \
    --batch-size 128 --lr 1e-3 --warmup 100 --wd 0.1 --grad-clip-norm 1 --workers 1 --device cpu --seed "$seed" \
    --logs "$out" --name "$1" --save-frequency 0
}

train original "$data/train-{0..3}.tar.gz"
python3 "$data/swap_captions.py" "$out/swapped.tar"
train swapped "$out/swapped.tar"

# A tenth of the swapped captions land on a picture of their own class, so about three quarters are still right.
"$diptych" data score "$out/swapped.tar" --pretrained "$out/swapped/checkpoints/epoch_4.pt" --device cpu \
  --output "$out/scores.csv" --html "$out/scores.html"
"$diptych" data pack "$out/swapped.tar" --scores "$out/scores.csv" --top-fraction 0.75 --output "$out/shards"
train filtered "$out/shards/train"

for name in original swapped filtered; do
  "$diptych" eval --pretrained "$out/$name/checkpoints/epoch_4.pt" --device cpu --zeroshot-data "$data/test.tar.gz" \
    --classnames "$data/classnames.txt" --templates "$data/templates.txt" >"$out/$name.json"
done
cd "$out" && grep '' original.json swapped.json filtered.json
