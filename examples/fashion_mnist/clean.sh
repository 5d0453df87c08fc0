#!/usr/bin/env bash
# Swaps 30% of the demo's captions, and wins the lost accuracy back by scoring and filtering. No other model is needed:
# early in its training, a model has learnt what most pairs agree on, and not yet the wrong ones by heart.
# Usage: clean.sh PROGRAM NEW_FOLDER
set -euo pipefail
diptych=$1
out=$2
data=$(dirname "$0")
mkdir -p "$out"

# NAME DATA EPOCHS. An epoch has the same number of steps whatever the data.
train() {
  "$diptych" train --model "$data/ViT-fashion.json" --train-data "$2" --train-num-samples 8000 --epochs "$3" \
    --batch-size 128 --lr 1e-3 --warmup 100 --wd 0.1 --grad-clip-norm 1 --workers 1 --device cpu \
    --logs "$out" --name "$1" --save-frequency 0
}

python3 "$data/swap_captions.py" "$out/swapped.tar"
train scorer "$out/swapped.tar" 4
"$diptych" data score "$out/swapped.tar" --pretrained "$out/scorer/checkpoints/epoch_4.pt" --device cpu \
  --output "$out/scores.csv" --html "$out/scores.html"
"$diptych" data pack "$out/swapped.tar" --scores "$out/scores.csv" --top-fraction 0.7 --output "$out/shards"

train original "$data/train-{0..3}.tar.gz" 20
train swapped "$out/swapped.tar" 20
train filtered "$out/shards/train" 20
for name in original swapped filtered; do
  echo "$name: $("$diptych" eval --pretrained "$out/$name/checkpoints/epoch_20.pt" --device cpu \
    --zeroshot-data "$data/test.tar.gz" --classnames "$data/classnames.txt" --templates "$data/templates.txt" 2>/dev/null)"
done
