# What the cluster tests start or call. `make test` creates this environment in .deps/services.
channels:
  - conda-forge
dependencies:
  - seaweedfs=4.18
  - awscli=2.36
  - openmpi=5.0
  - wandb=0.25
