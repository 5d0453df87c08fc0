# An accelerator, against open_clip on the same one. main.py sets the variables, and docs/benchmarks.md explains the keys.
# In the rows `fed-*` the loaders decode every image. In the others, batches wait in pinned memory, as a loader that
# keeps up leaves them, so transfers count and decoding does not.

# One peer at a time, since three programs would not fit in the device's memory. The lower ratio is the result.
# Each tolerance is about what four roundings to bf16 can cost: of an embedding's largest values, or of a loss near 5.
row_options: &row
  label: diptych
  location: $BENCH_ENTRY_DIR
  parameters: {peer: "eager,compiled"}
  cmd: $WORKER diptych.json diptych.result
  baseline:
    open_clip {peer}: $PYTHON $SCRIPTS/accelerator_peer.py {peer}
  turns: {until: '^items: (\d+)$'}
  check: $PYTHON $SCRIPTS/check.py rows 0.004
  repeats: $ROUNDS

training_options: &training
  <<: *row
  description: Training $NET, batch $BATCH
  setup: $PYTHON $SCRIPTS/prepare.py on_device train_steps $NET $BATCH $SAMPLES
  check: $PYTHON $SCRIPTS/check.py rows 0.08
  output: [[samples/s, throughput]]

embedding_options: &embedding
  <<: *row
  description: Embedding images with $NET, batch {batch}
  parameters: {batch: "64,256", peer: "eager,compiled"}
  setup: $PYTHON $SCRIPTS/prepare.py on_device embed_batch $NET {batch} $SAMPLES
  output: [[images/s, throughput]]

train-256:
  <<: *training
  env: {NET: ViT-B-32, BATCH: 256, SAMPLES: 10240}

train-1024:
  <<: *training
  env: {NET: ViT-B-32, BATCH: 1024, SAMPLES: 10240}

train-l14:
  <<: *training
  env: {NET: ViT-L-14, BATCH: 64, SAMPLES: 640}

zero-shot:
  <<: *row
  description: ImageNet's classifier
  setup: $PYTHON $SCRIPTS/prepare.py classifier_on_device
  output: [[prompts/s, throughput]]

embed-b32:
  <<: *embedding
  env: {NET: ViT-B-32, SAMPLES: 32768}

embed-l14:
  <<: *embedding
  env: {NET: ViT-L-14, SAMPLES: 2048}

fed-train:
  <<: *training
  description: Training $NET from 256-pixel shards, batch $BATCH
  env: {NET: ViT-B-32, BATCH: 256, SAMPLES: 32768, XDG_CACHE_HOME: $BENCH_ENTRY_DIR}
  setup: $PYTHON $SCRIPTS/prepare.py on_device train_steps $NET $BATCH $SAMPLES shards

fed-embed:
  <<: *embedding
  description: Embedding JPEG files with $NET, batch {batch}
  parameters: {batch: "256", peer: "eager,compiled"}
  env: {NET: ViT-B-32, SAMPLES: 16384}
  setup: $PYTHON $SCRIPTS/prepare.py on_device embed_images $NET {batch} $SAMPLES files
