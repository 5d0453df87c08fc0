# The linters. `make lint` and `make format` create this environment in .deps/lint.
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang=22.1  # for clang-tidy's built-in headers
  - ruff=0.16
  - mypy=2.3
