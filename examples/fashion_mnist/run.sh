#!/usr/bin/env bash
# Trains a small CLIP on 8,000 captioned Fashion-MNIST pictures, then classifies 1,000 others from prompts alone.
# Usage: run.sh PROGRAM LOGS
set -euo pipefail
diptych=$1
logs=$2
data=$(dirname "$0")
name=$(date +%Y%m%d-%H%M%S)
epochs=20
checkpoint=$logs/$name/checkpoints/epoch_$epochs.pt

"$diptych" train --model "$data/ViT-fashion.json" --train-data "$data/train-{0..3}.tar.gz" --device cpu \
  --epochs $epochs --batch-size 128 --lr 1e-3 --warmup 100 --wd 0.1 --grad-clip-norm 1 --workers 1 \
  --logs "$logs" --name "$name" --save-frequency 0 --report-to tensorboard

echo "Zero-shot accuracy on 1,000 held-out pictures (guessing gives 0.1):"
"$diptych" eval --pretrained "$checkpoint" --device cpu --zeroshot-data "$data/test.tar.gz" \
  --classnames "$data/classnames.txt" --templates "$data/templates.txt"

cat <<TEXT

What to try next:
  Embed the held-out pictures with the model that you just trained
    $diptych embed --pretrained $checkpoint --images $data/test.tar.gz --output $logs/test.npy
  Look at its curves
    .deps/env/bin/tensorboard --logdir $logs
  Score a published model on your own folders of images, one for each class (downloads 600 MB)
    $diptych eval --model ViT-B-32 --pretrained laion2b_s34b_b79k --zeroshot-data FOLDER
  Run your open_clip job: put this in the place of \`python -m open_clip_train.main\`
    $diptych train
TEXT
