# Everything that `make build`, `make demo` and `make test` need. `make` creates it in .deps/env.
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=14.4
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - pkg-config=0.29
  - patchelf=0.17
  # Libraries
  - libtorch=2.10.0=cpu_mkl*
  - mkl=2025.3
  - libhwy=1.4
  - libjpeg-turbo=3.2
  - libpng=1.6
  - libwebp-base=1.6
  - giflib=5.2
  - libtiff=4.7
  - libavif=1.4
  - libheif=1.19=lgpl*  # Decoders only
  - libparquet=24
  - libfaiss=1.9=*_cpu  # 1.10 would load the single-threaded MKL beside that of LibTorch
  - libarchive=3.8
  - libcurl=8.23
  - openssl=3.6
  - libiconv=1.18
  - libutf8proc=2.11
  - libsentencepiece=0.2
  - yaml-cpp=0.8
  - pcre2=10.47
  - zlib=1.3
  - libboost-headers=1.91
  - cli11=2.7
  - nlohmann_json=3.12
  - gtest=1.18
  - scikit-build-core=1.1
  # The peers that tests and benchmarks compare against
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - torchvision=0.25
  - open-clip-torch=3.3.0
  - timm=1.0
  - pillow=12.3
  - ftfy=6.3
  - numpy=2.3  # open_clip's zero-shot accuracy fails on newer ones
  - pandas=3.0
  - pyarrow-core=24
  - scikit-learn=1
  - webdataset=1.0
  - braceexpand=0.1
  - tensorboard=2.20
  - transformers=5.17
  - sentencepiece=0.2
  - huggingface_hub=1.32
  - pytest=9.1
  - pytest-xdist=3.8
