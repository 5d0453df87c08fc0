# The eight benchmarks of Graphcore's ViT example: diptych bench --spec examples/vit/benchmarks.yml
# Four replicas stand for its 16 IPUs, and sixteen for its 64. Each rank is a replica, on one device.
#
#   DATASETS_DIR   holds imagenet-raw-dataset, for the benchmarks on real data
#   OUTPUT_DIR     for runs and checkpoints; by default the log folder
#   LAUNCHER       mpirun by default; or srun, inside an allocation
#   RANKS, MANY_RANKS, WANDB
#
# These make them small enough for a CPU. See docs/recipes.md.
#
#   FINETUNE_MODEL, PRETRAIN_MODEL, BATCH, ACCUMULATION, ITERATIONS, FINETUNE_STEPS, PRETRAIN_STEPS, PRETRAIN_LAST, WORKERS
common_options: &common
  location: ${OUTPUT_DIR:-$BENCH_LOG_DIR}
  data:
    throughput:
      regexp: 'throughput: *(.*?) samples\/sec'
      skip: 2
    loss:
      reduction_type: final
      regexp: 'loss: *(\d*\.\d*)'
  output:
    - [samples/sec, throughput]
    - [loss, loss]

validation_options: &validation
  location: ${OUTPUT_DIR:-$BENCH_LOG_DIR}
  data:
    accuracy:
      reduction_type: final
      regexp: 'Valid Accuracy: *(\d+\.\d+)'
  output:
    - [accuracy, accuracy]

vit_finetune_gen_pod16:
  <<: *common
  description: Fine-tuning on generated data
  cmd: >-
    ${LAUNCHER:-mpirun} -n ${RANKS:-4} $DIPTYCH train
    --config b16_imagenet1k
    --model ${FINETUNE_MODEL:-hf-hub:google/vit-base-patch16-224-in21k}
    --batch-size ${BATCH:-17}
    --gradient-accumulation ${ACCUMULATION:-30}
    --training-steps ${ITERATIONS:-10}
    --dataset generated
    --checkpoint-output-dir ""

vit_pretrain_gen_pod16:
  <<: *common
  description: Pretraining with Adam on generated data
  cmd: >-
    ${LAUNCHER:-mpirun} -n ${RANKS:-4} $DIPTYCH train
    --config b16_in1k_pretrain
    --model ${PRETRAIN_MODEL:-vit_base_patch16_224}
    --batch-size ${BATCH:-8}
    --gradient-accumulation ${ACCUMULATION:-128}
    --iterations ${ITERATIONS:-10}
    --optimizer-state-offchip false
    --dataset generated
    --epochs 1
    --checkpoint-output-dir ""

vit_lamb_pretrain_gen_pod16:
  <<: *common
  description: Pretraining with LAMB on generated data
  cmd: >-
    ${LAUNCHER:-mpirun} -n ${RANKS:-4} $DIPTYCH train
    --config b16_in1k_pretrain_lamb
    --model ${PRETRAIN_MODEL:-vit_base_patch16_224}
    --batch-size ${BATCH:-8}
    --gradient-accumulation ${ACCUMULATION:-2048}
    --iterations ${ITERATIONS:-10}
    --optimizer-state-offchip false
    --dataset generated
    --epochs 1
    --checkpoint-output-dir ""

vit_lamb_pretrain_gen_pod64:
  <<: *common
  description: The same on many ranks
  cmd: >-
    ${LAUNCHER:-mpirun} -n ${MANY_RANKS:-16} $DIPTYCH train
    --config b16_in1k_pretrain_lamb
    --model ${PRETRAIN_MODEL:-vit_base_patch16_224}
    --batch-size ${BATCH:-8}
    --gradient-accumulation ${ACCUMULATION:-512}
    --iterations ${ITERATIONS:-100}
    --dataset generated
    --epochs 1
    --dataloader-workers ${WORKERS:-32}
    --enable-rts false
    --checkpoint-output-dir ""

vit_lamb_pretrain_real_pod64_conv:
  <<: *common
  description: Pretraining with LAMB on ImageNet, for 600 epochs
  cmd: >-
    ${LAUNCHER:-mpirun} -n ${MANY_RANKS:-16} $DIPTYCH train
    --config b16_in1k_pretrain_lamb
    --model ${PRETRAIN_MODEL:-vit_base_patch16_224}
    --batch-size ${BATCH:-8}
    --gradient-accumulation ${ACCUMULATION:-512}
    --training-steps ${PRETRAIN_STEPS:-11400}
    --dataset-path $DATASETS_DIR/imagenet-raw-dataset
    --dataloader-workers ${WORKERS:-32}
    --enable-rts false
    --mixup true
    --wandb ${WANDB:-false}
    --wandb-project-name vit
    --wandb-run-name vit_lamb_pretrain_real_pod64_conv
    --checkpoint-output-dir output/ckpt-in1k-pretrain

vit_pretrain_validation_real_pod4:
  <<: *validation
  description: Validation of that
  cmd: >-
    $DIPTYCH eval
    --config b16_in1k_pretrain_valid
    --dataset-path $DATASETS_DIR/imagenet-raw-dataset
    --pretrained-checkpoint output/ckpt-in1k-pretrain/step_${PRETRAIN_LAST:-11399}
    --wandb ${WANDB:-false}
    --wandb-project-name vit
    --wandb-run-name vit_pretrain_validation_real_pod4

vit_finetune_real_pod16_conv:
  <<: *common
  description: Fine-tuning on ImageNet
  cmd: >-
    ${LAUNCHER:-mpirun} -n ${RANKS:-4} $DIPTYCH train
    --config b16_imagenet1k
    --model ${FINETUNE_MODEL:-hf-hub:google/vit-base-patch16-224-in21k}
    --batch-size ${BATCH:-17}
    --gradient-accumulation ${ACCUMULATION:-30}
    --training-steps ${FINETUNE_STEPS:-625}
    --dataset-path $DATASETS_DIR/imagenet-raw-dataset
    --dataloader-workers ${WORKERS:-32}
    --wandb ${WANDB:-false}
    --wandb-project-name vit
    --wandb-run-name vit_finetune_real_pod16_conv
    --checkpoint-output-dir output/ckpt-in1k-finetune

vit_finetune_validation_real_pod4:
  <<: *validation
  description: Validation of that
  cmd: >-
    $DIPTYCH eval
    --config b16_imagenet1k_valid
    --dataset-path $DATASETS_DIR/imagenet-raw-dataset
    --pretrained-checkpoint output/ckpt-in1k-finetune/step_${FINETUNE_STEPS:-625}
    --wandb ${WANDB:-false}
    --wandb-project-name vit
    --wandb-run-name vit_finetune_validation_real_pod4
