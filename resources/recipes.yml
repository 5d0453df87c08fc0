# The recipes of `--config NAME`, which docs/recipes.md explains. Those named b16 train ViT-B/16 as Graphcore's example does.
shared:
  pixels: &pixels
    task: classify
    image_mean: 0.5
    image_std: 0.5
    image_interpolation: bilinear
    image_resize_mode: shortest
    crop_pct: 0.875
  training: &training
    <<: *pixels
    dataset_path: ./data/imagenet1k
    seed: 42
    dropout: 0.1
    lr_scheduler: cosine-from-zero
    enable_rts: true
    log_every_n_steps: 1
    save_frequency: 0
  finetuning: &finetuning
    <<: *training
    model: hf-hub:google/vit-base-patch16-224-in21k
    aug_cfg: {scale: [0.05, 1], hflip: 0}
    batch_size: 17
    opt: sgd
  pretraining: &pretraining
    <<: *training
    model: vit_base_patch16_224
    num_classes: 1000
    pre_logits: 768
    weight_init: xavier
    aug_cfg: {scale: [0.05, 1], hflip: 0, auto_augment: original}
    activation_dropout: 0.1
    attention_dropout: 0.1
    mixup: true
    mixup_alpha: 0.5
    batch_size: 8
    checkpoint_output_dir: ./output/ckpt-in1k-pretrain
  validation: &validation
    <<: *pixels
    dataset_path: ./data/imagenet1k
    epochs: 0
  contrastive: &contrastive
    precision: auto
    batch_size: 256
    save_frequency: 1
    zeroshot_frequency: 1
  clipa: &clipa
    <<: *contrastive
    model: ViT-B-16
    force_context_length: 16
    aug_cfg: {scale: [0.4, 1]}
    beta1: 0.9
    beta2: 0.95
    wd: 0.2

recipes:
  b16_cifar10:
    <<: *finetuning
    dataset_path: ./data/cifar10
    num_classes: 10
    global_batch_size: 8704
    training_steps: 2000
    warmup: 500
    lr: 0.03
    wd: 0
    val_frequency: 50
    checkpoint_output_dir: ./output/b16_cifar10
    checkpoint_steps: 500

  b16_imagenet1k:
    <<: *finetuning
    num_classes: 1000
    global_batch_size: 2040
    device_iterations: 8
    training_steps: 625
    warmup: 100
    lr: 0.08
    wd: 1.0e-5
    checkpoint_output_dir: ./output/b16_imagenet1k
    checkpoint_steps: 100

  b16_in1k_pretrain:
    <<: *pretraining
    global_batch_size: 4096
    epochs: 300
    warmup: 10000
    opt: adam
    lr: 0.001
    wd: 7.8125e-6  # 0.004 / 512
    eps: 1.953125e-11  # 1e-8 / 512
    checkpoint_steps: 500

  b16_in1k_pretrain_lamb:
    <<: *pretraining
    global_batch_size: 65536
    epochs: 600
    warmup: 1200
    opt: lamb
    lr: 0.006
    wd: 0.01
    eps: 1.220703125e-10  # 1e-6 / 8192
    checkpoint_steps: 40

  b16_cifar10_valid:
    <<: *validation
    dataset_path: ./data/cifar10
    pretrained: ./output/b16_cifar10/step_2000

  b16_imagenet1k_valid:
    <<: *validation
    pretrained: ./output/b16_imagenet1k/step_625

  b16_in1k_pretrain_valid:
    <<: *validation
    pretrained: ./output/ckpt-in1k-pretrain/step_93599

  b16_in1k_pretrain_lamb_valid:
    <<: *validation
    pretrained: ./output/ckpt-in1k-pretrain/step_11399

  clipa_b16:
    <<: *clipa
    name: clipa_b16
    force_image_size: 112
    global_batch_size: 65536
    epochs: 6
    warmup: 782
    lr: 2.048e-3

  clipa_b16_finetune:
    <<: *clipa
    name: clipa_b16_finetune
    pretrained: ./logs/clipa_b16/checkpoints/epoch_6.pt
    force_image_size: 224
    global_batch_size: 8192
    epochs: 1
    train_num_samples: 131072000
    warmup: 3072
    lr: 2.56e-5

  b32_laion:
    <<: *contrastive
    model: ViT-B-32
    global_batch_size: 32768
    epochs: 32
    warmup: 2000
    lr: 5.0e-4
    wd: 0.2

  b32_cc3m:
    <<: *contrastive
    model: ViT-B-32
    global_batch_size: 256
    epochs: 10
    warmup: 2000
    lr: 5.0e-4
    wd: 0.2

  rn50_cc3m:
    <<: *contrastive
    model: RN50
    batch_size: 128
    epochs: 30
    warmup: 10000
    lr: 1.0e-3
    wd: 0.1

  fewshot:
    task: classify
    linear_probe: true
    precision: auto

  finetune: &finetune
    precision: auto
    lr: 1.0e-5
    wd: 0.1
    epochs: 5
    warmup_fraction: 0.1
    grad_clip_norm: 1
    eval_first: true
    keep_best: auto
    zeroshot_frequency: 1
    save_frequency: 0
    log_every_n_steps: 10
    val_fraction: 0.2
    mask_duplicates: true
    blends: [0.25, 0.5, 0.75]
    minimal_disk: true

  lora:
    <<: *finetune
    lora_rank: 8
    lr: 1.0e-3

  flyp:
    <<: *finetune
    flyp: true
    mask_duplicates: false
    epochs: 10
