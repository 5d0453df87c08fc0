# The compiler that has libFuzzer. `make fuzz` creates this environment in .deps/fuzz.
channels:
  - conda-forge
dependencies:
  - clangxx=22.1
  - compiler-rt=22.1
  - libstdcxx-devel_linux-64=14.4
  - libgcc-devel_linux-64=14.4
