# The rows of `make bench`. main.py sets the variables, and docs/benchmarks.md explains the keys.

row_options: &row
  label: diptych
  location: $BENCH_ENTRY_DIR
  repeats: $ROUNDS

# ---- Training, by the real programs with the same flags ----

training_options: &training
  <<: *row
  description: Training $NET, batch $BATCH
  setup: $PYTHON $SCRIPTS/prepare.py training $NET $BATCH $LENGTH $ROUNDS $FLAGS
  cmd: >-
    $DIPTYCH train --device cpu --precision $PRECISION --workers 1 --log-every-n-steps 1
    --logs none --model $NET --train-data training.tsv --batch-size $BATCH $FLAGS
  baseline:
    # open_clip makes a folder even for `--logs none`, and refuses a name that it has used.
    open_clip: >-
      $PYTHON -m open_clip_train.main --device cpu --precision $PRECISION --workers 1 --log-every-n-steps 1
      --logs none --model $NET --train-data training.tsv --batch-size $BATCH $FLAGS --name eager
    open_clip compiled: >-
      $PYTHON -m open_clip_train.main --device cpu --precision $PRECISION --workers 1 --log-every-n-steps 1
      --logs none --model $NET --train-data training.tsv --batch-size $BATCH $FLAGS --name compiled --torchcompile
  turns: {until: Train Epoch, items: $BATCH}
  warmup: 2
  check: $PYTHON $SCRIPTS/check.py training
  peak: $WORKER fma_peak
  data:
    loss: {regexp: ' Loss: (\S+)', reduction_type: final}
  output: [[samples/s, throughput], [peak GB, peak_memory]]

train:
  <<: *training
  env: {NET: $MODEL, BATCH: 32, LENGTH: natural, FLAGS: ""}

train-long:
  <<: *training
  description: Training $NET, batch $BATCH, captions that fill the context
  env: {NET: $MODEL, BATCH: 32, LENGTH: full, FLAGS: ""}
  repeats: $FEW_ROUNDS

train-b16:
  <<: *training
  env: {NET: ViT-B-16, BATCH: 16, LENGTH: natural, FLAGS: ""}  # Three programs must fit in memory at once.
  repeats: $FEW_ROUNDS

train-rn50:
  <<: *training
  env: {NET: RN50, BATCH: 16, LENGTH: natural, FLAGS: ""}

train-siglip:
  <<: *training
  description: Training ViT-B-16-SigLIP, batch $BATCH
  env: {NET: "local-dir:$CACHE/ViT-B-16-SigLIP", BATCH: 8, LENGTH: natural, FLAGS: --siglip}

train-family:
  <<: *training
  description: Training {model}, batch {batch}
  env: {NET: "{model}", BATCH: "{batch}", LENGTH: natural, FLAGS: ""}
  parameters: [[model, batch], [convnext_tiny, 16], [PE-Core-T-16-384, 16]]
  repeats: $FEW_ROUNDS

# Only two programs fit in memory, so each of open_clip's modes has a run of its own.
train-large: &against_one
  <<: *training
  description: Training {model}, batch {batch}, against {mode} open_clip
  env: {NET: "local-dir:$CACHE/{model}", BATCH: "{batch}", LENGTH: natural, FLAGS: ""}
  parameters:
    - [model, batch, mode, flag]
    - [xlm-roberta-base-ViT-B-32, 16, eager, ""]
    - [xlm-roberta-base-ViT-B-32, 16, compiled, --torchcompile]
    - [nllb-clip-base, 16, eager, ""]
    - [nllb-clip-base, 16, compiled, --torchcompile]
    - [ViT-L-14-CLIPA, 2, eager, ""]
    - [ViT-L-14-CLIPA, 2, compiled, --torchcompile]
  baseline:
    open_clip: >-
      $PYTHON -m open_clip_train.main --device cpu --precision $PRECISION --workers 1 --log-every-n-steps 1
      --logs none --model $NET --train-data training.tsv --batch-size $BATCH --name {mode} {flag}
  check: $PYTHON $SCRIPTS/check.py training_with_one_peer
  repeats: $FEW_ROUNDS

# With --torchcompile, open_clip crashes on this model.
train-mobileclip:
  <<: *against_one
  env: {NET: "{model}", BATCH: "{batch}", LENGTH: natural, FLAGS: ""}
  parameters: [[model, batch, mode, flag], [MobileCLIP2-S0, 16, eager, ""]]

train-locked:
  <<: *training
  description: Training $NET with --lock-image, batch $BATCH
  env: {NET: $MODEL, BATCH: 32, LENGTH: natural, FLAGS: --lock-image}

# diptych's images go through its loader, and PEFT's are in memory already.
lora: &lora
  <<: *row
  description: Training $MODEL with LoRA of rank 8, batch 32
  setup: $PYTHON $SCRIPTS/prepare_lora.py 32 8
  cmd: >-
    $DIPTYCH train --device cpu --workers 1 --log-every-n-steps 1 --logs none --lora-rank 8
    --model $CACHE/$MODEL-transformers --train-data training.tsv --batch-size 32 --precision $PRECISION
  baseline:
    PEFT: >-
      $PYTHON $SCRIPTS/lora_peer.py eager --lora-rank 8
      --model $CACHE/$MODEL-transformers --train-data training.tsv --batch-size 32 --precision $PRECISION
    PEFT compiled: >-
      $PYTHON $SCRIPTS/lora_peer.py compiled --lora-rank 8
      --model $CACHE/$MODEL-transformers --train-data training.tsv --batch-size 32 --precision $PRECISION
  turns: {until: Train Epoch, items: 32}
  warmup: 2
  output: [[samples/s, throughput], [peak GB, peak_memory]]

lora-memory:
  <<: *lora
  description: The same against diptych's training of all weights
  baseline:
    all weights: >-
      $DIPTYCH train --device cpu --workers 1 --log-every-n-steps 1 --logs none
      --model $CACHE/$MODEL-transformers --train-data training.tsv --batch-size 32 --precision $PRECISION

# ---- Classifiers. diptych's images go through its loader, and the peer's are in memory already. ----

classifier_options: &classifier
  <<: *row
  setup: $PYTHON $SCRIPTS/prepare_classifier.py $NET $OPT $RATE
  cmd: >-
    $DIPTYCH train --task classify --device cpu --workers 1 --log-every-n-steps 1 --logs none --lr-scheduler const
    --dataset generated --training-steps 10000
    --model $CACHE/$NET --precision $PRECISION --opt $OPT --lr $RATE --wd 0.05 --batch-size {batch} --nproc {ranks}
  warmup: 2
  data:
    loss: {regexp: ' loss: (\S+)', reduction_type: final}
  output: [[samples/s, throughput], [peak GB, peak_memory]]

train-vit: &vit
  <<: *classifier
  description: Training a ViT-B/16 classifier, batch {batch}
  env: {NET: vit_base_patch16_224, OPT: adamw, RATE: 1e-6}
  parameters: {batch: "16", ranks: "1"}
  baseline:
    timm: &eager >-
      $PYTHON $SCRIPTS/classifier_peer.py eager
      --model $CACHE/$NET --precision $PRECISION --opt $OPT --lr $RATE --batch-size {batch} --nproc {ranks}
    timm compiled: >-
      $PYTHON $SCRIPTS/classifier_peer.py compiled
      --model $CACHE/$NET --precision $PRECISION --opt $OPT --lr $RATE --batch-size {batch} --nproc {ranks}
  turns: {until: 'Step: ', items: "{batch} * {ranks}"}
  min_ratio: 1.2

resnet:
  <<: *classifier
  description: Training ResNet-50, batch {batch} on each of {ranks} rank(s)
  env: {NET: resnet50, OPT: sgd, RATE: 1e-6}
  parameters:
    - [batch, ranks, steps]
    - [16, 1, 1]
    - [8, 1, 1]
    - [4, 1, 2]
    - [2, 1, 3]
    - [1, 1, 4]
    - [16, 2, 1]
    - [8, 2, 1]
    - [4, 2, 1]
    - [2, 2, 2]
    - [1, 2, 2]
  baseline:
    PyTorch: *eager
    PyTorch channels-last: >-
      $PYTHON $SCRIPTS/classifier_peer.py channels_last
      --model $CACHE/$NET --precision $PRECISION --opt $OPT --lr $RATE --batch-size {batch} --nproc {ranks}
  turns: {until: 'Step: ', items: "{batch} * {ranks}", steps: "{steps}"}
  min_ratio: 1.1

# ---- One model on several ranks ----

fsdp:
  <<: *row
  description: Training ViT-B-16 with --fsdp, batch $BATCH on each of $RANKS ranks, against {form}
  env: {BATCH: 2, RANKS: 4}
  setup: $PYTHON $SCRIPTS/prepare_ranks.py fsdp ViT-B-16 $RANKS $BATCH $FEW_ROUNDS
  cmd: >-
    $DIPTYCH train --device cpu --workers 1 --log-every-n-steps 1 --logs none --fsdp
    --model ViT-B-16 --train-data training.tsv --batch-size $BATCH --nproc $RANKS
  parameters: [[form], [fsdp], [fsdp-no-reshard]]  # One at a time, since the ranks of both would need over 24 GB.
  baseline:
    FSDP2: $PYTHON $SCRIPTS/ranks_peer.py {form} --model ViT-B-16 --train-data training.tsv --batch-size $BATCH --nproc $RANKS
  turns: {until: 'Train Epoch|Step: ', items: "$BATCH * $RANKS"}
  warmup: 2
  repeats: $FEW_ROUNDS
  output: [[samples/s, throughput], [peak GB, peak_memory]]
  min_ratio: 1

pipeline:
  <<: *row
  description: Training a ViT-B/16 classifier in $RANKS stages, 8 micro-batches of 2
  env: {NET: vit_base_patch16_224, RANKS: 2}
  setup: $PYTHON $SCRIPTS/prepare_ranks.py pipeline $NET $RANKS
  cmd: >-
    $DIPTYCH train --task classify --device cpu --workers 1 --log-every-n-steps 1 --logs none --lr 1e-6
    --dataset generated --training-steps 10000 --pipeline-stages $RANKS
    --model $CACHE/$NET --batch-size 2 --accum-freq 8 --nproc $RANKS
  baseline:
    PyTorch 1F1B: $PYTHON $SCRIPTS/ranks_peer.py pipeline --model $CACHE/$NET --batch-size 2 --accum-freq 8 --nproc $RANKS
  turns: {until: 'Step: ', items: 16}
  warmup: 2
  repeats: $FEW_ROUNDS
  output: [[samples/s, throughput], [peak GB, peak_memory]]
  min_ratio: 1

traffic:
  <<: *row
  description: What rank 0 of four sends and holds in a step of ViT-B-16, {name}
  parameters:
    - [name, flags]
    - [replicas, --batch-size 1]
    - [bf16, --batch-size 1 --grad-reduce-dtype bf16]
    - [optimizer, --batch-size 1 --shard-optimizer]
    - [fsdp, --batch-size 1 --fsdp]
    - [pipeline, --batch-size 1 --accum-freq 2 --pipeline-stages 2]
  cmd: >-
    $DIPTYCH train --dry-run --device cpu --workers 1 --model ViT-B-16 --nproc 4
    --dataset-type synthetic --train-num-samples 16 {flags}
  repeats: 1
  data:
    calls: {regexp: 'in a step: (\S+) calls'}
    sent: {regexp: 'in a step: .* (\S+) MB'}
    memory: {regexp: 'Memory of rank 0: (\S+) MB'}
  output: [[calls, calls], [MB sent, sent], [peak MB, memory]]

# ---- Jobs that prepare.py writes, and that worker.cpp and peer.py repeat ----

job_options: &job
  <<: *row
  cmd: $WORKER diptych.json diptych.result
  turns: {until: '^items: (\d+)$'}
  check: $PYTHON $SCRIPTS/check.py rows 1e-4

embedding_options: &embedding
  <<: *job
  baseline:
    open_clip: $PYTHON $SCRIPTS/peer.py open_clip
    open_clip compiled: $PYTHON $SCRIPTS/peer.py "open_clip compiled"
    ONNX Runtime: &onnx_runtime $PYTHON $SCRIPTS/peer.py "ONNX Runtime"
    OpenVINO: &openvino $PYTHON $SCRIPTS/peer.py OpenVINO
  peak: $WORKER fma_peak

one_core_options: &one_core
  <<: *job
  cmd: taskset --cpu-list $ONE_CORE $WORKER diptych.json diptych.result
  baseline:
    open_clip: taskset --cpu-list $ONE_CORE $PYTHON $SCRIPTS/peer.py open_clip

classifier:
  <<: *embedding
  description: ImageNet's classifier
  setup: $PYTHON $SCRIPTS/prepare.py classifier
  repeats: $FEW_ROUNDS
  output: [[prompts/s, throughput]]

captions:
  <<: *embedding
  description: Embedding captions of {length} length, batch 64
  parameters: {length: "natural,full"}
  setup: $PYTHON $SCRIPTS/prepare.py captions {length}
  output: [[captions/s, throughput]]

photos:
  <<: *embedding
  description: Embedding photos, batch {batch}
  parameters: {batch: "32,1"}
  setup: $PYTHON $SCRIPTS/prepare.py photos {batch}
  output: [[photos/s, throughput]]

photos-of:
  <<: *embedding
  description: Embedding photos with {model}, batch {batch}
  env: {MODEL: "{model}"}
  parameters: &larger [[model, batch], [ViT-B-16, 8], [ViT-L-14, 2]]
  setup: $PYTHON $SCRIPTS/prepare.py photos {batch} {batch}
  repeats: $FEW_ROUNDS
  output: [[photos/s, throughput]]

photos-family:
  <<: *embedding
  description: Embedding photos with {model}, batch 8
  env: {MODEL: "{model}"}
  parameters: {model: "convnext_tiny,MobileCLIP2-S0,PE-Core-T-16-384"}
  setup: $PYTHON $SCRIPTS/prepare.py photos 8 24
  output: [[photos/s, throughput]]

captions-xlm-r:
  <<: *embedding
  description: Embedding captions with XLM-R, batch 64
  env: {MODEL: "local-dir:$CACHE/xlm-roberta-base-ViT-B-32"}
  setup: $PYTHON $SCRIPTS/prepare.py captions natural
  repeats: $FEW_ROUNDS
  output: [[captions/s, throughput]]

int8: &int8
  <<: *job
  description: Embedding photos in int8, batch {batch}
  parameters: {batch: "32,1"}
  setup: $PYTHON $SCRIPTS/prepare.py rounded int8 {batch} 96
  baseline: {ONNX Runtime: *onnx_runtime, OpenVINO: *openvino}
  check: $PYTHON $SCRIPTS/check.py rounded 0.2
  peak: $WORKER int8_peak
  output: [[photos/s, throughput]]

int8-of:
  <<: *int8
  description: Embedding photos in int8 with {model}, batch {batch}
  env: {MODEL: "{model}"}
  parameters: *larger
  setup: $PYTHON $SCRIPTS/prepare.py rounded int8 {batch} {batch}
  repeats: $FEW_ROUNDS

# Each client sends one input at a time, and shares the cores with the server.
serve: &serve
  <<: *job
  description: Serving {modality}s to {clients} at a time
  parameters: [[modality, clients, count], [image, 32, 128], [text, 32, 512], [image, 1, 32], [text, 1, 64]]
  setup: $PYTHON $SCRIPTS/prepare.py served {modality} {count}
  cmd: $PYTHON $SCRIPTS/serve_clients.py diptych {modality} {clients}
  baseline:
    Infinity: $PYTHON $SCRIPTS/serve_clients.py infinity {modality} {clients}
    Infinity compiled: $PYTHON $SCRIPTS/serve_clients.py infinity {modality} {clients} --compile
  check: $PYTHON $SCRIPTS/check.py served
  repeats: $FEW_ROUNDS
  output: [[requests/s, throughput]]

serve-embed:
  <<: *serve
  description: Serving {modality}s to {clients} at a time, against embed
  parameters: [[modality, clients, count], [image, 32, 128], [text, 32, 512]]
  baseline: {embed: $WORKER diptych.json embed.result}
  repeats: $ROUNDS

loader: &loader
  <<: *one_core
  description: Loader for training, one core
  setup: $PYTHON $SCRIPTS/prepare.py loader training
  check: $PYTHON $SCRIPTS/check.py loader training
  output: [[photos/s, throughput]]
  min_ratio: 3

shard-loader:
  <<: *loader
  description: Loader for training on 256-pixel shards, one core
  env: {XDG_CACHE_HOME: $BENCH_ENTRY_DIR}  # For the shard's index.
  setup: $PYTHON $SCRIPTS/prepare.py shard_loader
  min_ratio: ~

parquet-loader:
  <<: *loader
  description: Loader for training on Parquet, against the same samples in a tar, one core
  env: {XDG_CACHE_HOME: $BENCH_ENTRY_DIR}
  setup: $PYTHON $SCRIPTS/prepare.py parquet_loader
  baseline:
    tar: taskset --cpu-list $ONE_CORE $WORKER peer.json tar.result
  min_ratio: 0.9

eval-loader:
  <<: *loader
  description: Loader for evaluation, one core
  setup: $PYTHON $SCRIPTS/prepare.py loader evaluation
  check: $PYTHON $SCRIPTS/check.py loader evaluation
  min_ratio: ~

timm-loader:
  <<: *job
  description: Loader with timm's recipe, {workers} worker(s)
  parameters: {workers: "1,4,8"}
  setup: $PYTHON $SCRIPTS/prepare.py timm_loader {workers}
  baseline:
    timm: $PYTHON $SCRIPTS/peer.py timm
  check: $PYTHON $SCRIPTS/check.py augmented
  output: [[photos/s, throughput]]
  min_ratio: 2

tokenizer:
  <<: *one_core
  description: Tokenizer, one core
  setup: $PYTHON $SCRIPTS/prepare.py tokenizer
  check: $PYTHON $SCRIPTS/check.py rows 0
  output: [[captions/s, throughput]]

layer-norm:
  <<: *job
  description: Add+LayerNorm, forward and backward, {rows} x 768
  parameters: {rows: "1600,12800"}
  setup: $PYTHON $SCRIPTS/prepare.py layer_norm {rows} 768
  baseline:
    # In the C++ worker, so that ATen too reuses its memory and is spared the page faults that it has in Python.
    ATen: $WORKER peer.json ATen.result
  peak: $WORKER memory_peak
  output: [[calls/s, throughput]]

loss:
  <<: *job
  description: Contrastive loss and its gradients, batch ${LOSS_BATCH:-16384}, dimension 512
  setup: $PYTHON $SCRIPTS/prepare.py loss ${LOSS_BATCH:-16384}
  baseline:
    open_clip: $PYTHON $SCRIPTS/peer.py open_clip
  peak: $WORKER fma_peak
  repeats: $FEW_ROUNDS
  output: [[samples/s, throughput]]

# ---- bf16. On a processor without units for it, main.py runs these only if they are named. ----

bf16-photos: &bf16_photos
  <<: *int8
  description: Embedding photos in bf16, batch {batch}
  setup: $PYTHON $SCRIPTS/prepare.py rounded amp_bf16 {batch} 192
  baseline:  # ONNX Runtime has no bf16 on x86.
    OpenVINO: *openvino
    open_clip compiled: $PYTHON $SCRIPTS/peer.py "open_clip compiled"
  check: $PYTHON $SCRIPTS/check.py rounded 0.002
  peak: $WORKER bf16_peak

bf16-photos-of:
  <<: *bf16_photos
  description: Embedding photos in bf16 with {model}, batch {batch}
  env: {MODEL: "{model}"}
  parameters: *larger
  setup: $PYTHON $SCRIPTS/prepare.py rounded amp_bf16 {batch} 16
  baseline: {OpenVINO: *openvino}  # Without AMX, compiled open_clip takes up to half a minute for one of these photos.
  repeats: $FEW_ROUNDS

bf16-train:
  <<: *training
  description: Training $NET in bf16, batch $BATCH
  env: {NET: $MODEL, BATCH: 32, LENGTH: natural, FLAGS: "", PRECISION: amp_bf16}
  peak: $WORKER bf16_peak

bf16-lora:
  <<: *lora
  description: Training $MODEL in bf16 with LoRA of rank 8, batch 32
  env: {PRECISION: amp_bf16}

bf16-train-vit:
  <<: *vit
  description: Training a ViT-B/16 classifier in bf16, batch {batch}
  env: {NET: vit_base_patch16_224, OPT: adamw, RATE: 1e-6, PRECISION: amp_bf16}
  min_ratio: ~

# ---- Whole runs. The warm-up leaves the files in the page cache. ----

launch:
  <<: *row
  description: Launch to first embedding
  setup: $PYTHON $SCRIPTS/prepare.py launch
  cmd: >-
    $DIPTYCH embed --model $MODEL --pretrained weights.safetensors --raw-pixels --images photo.jpg --output diptych.npy
  baseline:
    open_clip: $PYTHON $SCRIPTS/launch_peer.py $MODEL weights.safetensors photo.jpg open_clip.npy
  warmup: 1
  check: $PYTHON $SCRIPTS/check.py launch
  repeats: $FEW_ROUNDS

score:
  <<: *row
  description: Scoring 512 pairs, against embedding them
  setup: $PYTHON $SCRIPTS/prepare.py score
  cmd: $DIPTYCH data score pairs.tsv --model $MODEL --pretrained weights.safetensors --output scores.csv
  baseline:
    embed, images alone: >-
      $DIPTYCH embed --model $MODEL --pretrained weights.safetensors --images pairs.tsv --output images.npy
    embed, images and texts: >-
      sh -c "$DIPTYCH embed --model $MODEL --pretrained weights.safetensors --images pairs.tsv --output images.npy &&
      $DIPTYCH embed --model $MODEL --pretrained weights.safetensors --texts pairs.tsv --output texts.npy"
  warmup: 1
  check: $PYTHON $SCRIPTS/check.py scores
  repeats: $FEW_ROUNDS
