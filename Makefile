# Every target sets up what it needs, under .deps/ and build/, without root.
.PHONY: build demo install package wheel python check test bench offline-bundle lint format sanitize fuzz clean
.DELETE_ON_ERROR:

ENV := $(CURDIR)/.deps/env
LINT := $(CURDIR)/.deps/lint
# A compiler needs about 2 GB, and login nodes are shared.
JOBS ?= $(shell n=$$(nproc); echo $$((n < 8 ? n : 8)))

# Much of the tests' time is spent waiting, so they share the cores, and no thread may spin. Other flags run one at a time.
PYTEST_FLAGS ?= -n 3 --dist loadfile
DEVICE ?= cpu
# With DEVICE=cuda, the Python whose PyTorch is linked.
CUDA_PYTHON ?= .deps/cuda/bin/python
# That of the machine which gets the offline bundle.
BUNDLE_PYTHON ?= 3.12
WHEEL_PYTHON ?= $(ENV)/bin/python
WHEEL_TORCH ?= 2.10
PREFIX ?= $(HOME)/.local
# For each parser.
FUZZ_SECONDS ?= 60

OWN_PATH := $(PATH)
export PATH := $(ENV)/bin:$(PATH)
export PYTHONNOUSERSITE := 1
# Lets checkouts in different folders share compiled objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
export CCACHE_COMPILERCHECK := content
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime
# Another PyTorch or compiler from the shell must not leak into the build.
unexport PYTHONPATH PYTHONHOME LD_LIBRARY_PATH CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH

CONFIGURE = $(ENV)/bin/cmake -S . -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$(ENV)" -DDIPTYCH_TESTS=ON \
	-DPython_EXECUTABLE="$(ENV)/bin/python" \
	-DCMAKE_C_COMPILER="$(ENV)/bin/gcc" -DCMAKE_CXX_COMPILER="$(ENV)/bin/g++" \
	-DCMAKE_CXX_COMPILER_LAUNCHER="$(ENV)/bin/ccache"
SOURCES = $(shell find bench examples include src tests -name '*.cpp' -o -name '*.cu' -o -name '*.h')
NEED_INPUTS = @test -n "$(PHOTOS)" -a -n "$(CAPTIONS)" || { echo "usage: make $@ PHOTOS=folder CAPTIONS=file" >&2; exit 2; }

ifeq ($(DEVICE),cpu)
build: build/build.ninja
	$(ENV)/bin/cmake --build build -j $(JOBS)
else ifeq ($(DEVICE),cuda)
# With the system's compiler, since conda's would bring in the environment's LibTorch.
build: .deps/libraries/.created $(filter .deps/%,$(CUDA_PYTHON))
	CXX="$$(PATH="$(OWN_PATH)" command -v $(CXX))"; export CXX CUDAHOSTCXX="$$CXX"; \
		PATH="$(OWN_PATH):$(ENV)/bin" scripts/build_cuda.sh $(CUDA_PYTHON) .deps/libraries $(JOBS)
else
build:
	@echo "error: DEVICE is cpu or cuda. For any other, see docs/devices.md." >&2; exit 2
endif

# With every library that it loads, so it needs neither this folder nor conda.
install:
	@test $(DEVICE) = cpu || { echo "error: for a GPU, install with pip. See docs/install.md." >&2; exit 2; }
	$(MAKE) build
	prefix="$(PREFIX)"; prefix=$$(realpath -m "$$(echo "$$prefix" | sed "s|^~/|$$HOME/|")"); \
		rm -f "$$prefix/bin/diptych" "$$prefix/lib/diptych/libdiptych.so" && \
		$(ENV)/bin/cmake --install build --prefix "$$prefix" && \
		$(ENV)/bin/python scripts/bundle_libraries.py $(ENV) "$$prefix"

package: build
	name=$$(build/bin/diptych --version | tr ' ' -)-linux-x86_64; rm -rf build/package && \
		$(MAKE) install PREFIX=build/package/$$name && \
		tar --owner=0 --group=0 -C build/package -czf build/$$name.tar.gz $$name && rm -r build/package && \
		echo "Wrote build/$$name.tar.gz"

wheel: .deps/libraries/.created
	scripts/build_wheel.sh $(WHEEL_PYTHON) $(WHEEL_TORCH) $(JOBS)

# The package, as a user installs it, but from the objects that are built already.
python: build/build.ninja
	test -e build/python || $(ENV)/bin/python -m venv --system-site-packages build/python
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) build/python/bin/python -m pip install --quiet --no-build-isolation --no-deps \
		--config-settings=build-dir=build .

offline-bundle: .deps/env/.created
	$(NEED_INPUTS)
	mkdir -p build
	scripts/make_bundle.sh build/offline-bundle.tar.xz $(ENV) "$(PHOTOS)" "$(CAPTIONS)" $(BUNDLE_PYTHON)

demo: build/build.ninja
	$(ENV)/bin/cmake --build build -j $(JOBS) --target diptych_cli
	@examples/fashion_mnist/run.sh build/bin/diptych build/demo

# Between edits: the unit tests, and a tiny model's training against open_clip.
check: build/build.ninja
	$(ENV)/bin/cmake --build build -j $(JOBS) --target diptych_cli core_tests torch_tests
	build/bin/core_tests --gtest_brief=1
	build/bin/torch_tests --gtest_brief=1
	$(ENV)/bin/python -m pytest tests/program/test_training.py::test_config_options

test: build .deps/services/.created .deps/clients/.created .deps/data_tools/.created .deps/clip_benchmark/.created .deps/peft/.created
	$(ENV)/bin/cmake --build build -j $(JOBS) --target tests
	$(MAKE) python
	build/bin/core_tests --gtest_brief=1
	build/bin/torch_tests --gtest_brief=1
	build/bin/cuda_tests --gtest_brief=1
	OMP_WAIT_POLICY=passive $(ENV)/bin/python -m pytest $(PYTEST_FLAGS)

bench: build .deps/peers/.created .deps/infinity/.created .deps/peft/.created
	$(NEED_INPUTS)
	$(ENV)/bin/cmake --build build -j $(JOBS) --target bench_worker
	.deps/peers/bin/python bench/main.py --photos "$(PHOTOS)" --captions "$(CAPTIONS)" $(BENCH_FLAGS)

lint: build/build.ninja .deps/lint/.created
	$(LINT)/bin/clang-format --dry-run --Werror $(SOURCES)
	$(ENV)/bin/python scripts/check_layers.py
	$(LINT)/bin/ruff check
	$(LINT)/bin/ruff format --check
	$(LINT)/bin/mypy --python-executable $(ENV)/bin/python
	$(ENV)/bin/python scripts/tidy.py --clang-tidy $(LINT)/bin/clang-tidy --build build --jobs $(JOBS)

format: .deps/lint/.created
	$(LINT)/bin/clang-format -i $(SOURCES)
	$(LINT)/bin/ruff format

sanitize: build/sanitize/build.ninja
	$(ENV)/bin/cmake --build build/sanitize -j $(JOBS) --target tests
	build/sanitize/bin/core_tests --gtest_brief=1

fuzz: build/fuzz/build.ninja
	$(ENV)/bin/cmake --build build/fuzz -j $(JOBS) --target fuzzer
	cd build/fuzz && bin/fuzzer | xargs -P $(JOBS) -I NAME sh -c 'FUZZ=NAME bin/fuzzer corpus/NAME -artifact_prefix=NAME- \
		-max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=2048 > NAME.log 2>&1; s=$$?; \
		echo "NAME: $$(tail -n 1 NAME.log)"; exit $$s'

clean:
	rm -rf build

build/build.ninja: .deps/env/.created
	$(CONFIGURE) -B build

build/sanitize/build.ninja: .deps/env/.created
	$(CONFIGURE) -B build/sanitize -DDIPTYCH_SANITIZE=ON -DDIPTYCH_WITH_TORCH=OFF

build/fuzz/build.ninja: .deps/env/.created .deps/fuzz/.created
	$(CONFIGURE) -B build/fuzz -DDIPTYCH_SANITIZE=ON -DDIPTYCH_WITH_TORCH=OFF -DDIPTYCH_FUZZ=ON \
		-DCMAKE_C_COMPILER="$(CURDIR)/.deps/fuzz/bin/clang" -DCMAKE_CXX_COMPILER="$(CURDIR)/.deps/fuzz/bin/clang++"

.deps/env/.created: environment.yml
	scripts/create_env.sh $< $(@D)
	touch $@

.deps/libraries/.created: scripts/copy_libraries.py .deps/env/.created
	$(ENV)/bin/python $< $(ENV) $(@D)
	touch $@

.deps/cuda/bin/python: | .deps/env/.created
	$(ENV)/bin/python -m venv --clear .deps/cuda
	$@ -m pip install --quiet 'torch==2.11.*' || { rm -rf .deps/cuda; exit 1; }

.deps/lint/.created: .ci/environment.yml
	scripts/create_env.sh $< $(@D)
	touch $@

.deps/fuzz/.created: .ci/fuzz.yml
	scripts/create_env.sh $< $(@D)
	touch $@

.deps/services/.created: .ci/services.yml
	scripts/create_env.sh $< $(@D)
	touch $@

# Without its requirements, which would bring in a second PyTorch.
.deps/clip_benchmark/.created: .deps/env/.created
	$(ENV)/bin/python -m pip install --quiet --upgrade --no-deps --target $(@D) clip_benchmark==1.6.2
	$(ENV)/bin/python -m pip install --quiet --upgrade --target $(@D) requests
	touch $@

# A venv, so that pip adds only what the environment lacks.
.deps/clients/.created: .ci/clients.txt .deps/env/.created
	$(ENV)/bin/python -m venv --clear --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

.deps/data_tools/.created: .ci/data_tools.txt | .deps/env/.created
	$(ENV)/bin/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

.deps/peft/.created: .deps/env/.created
	$(ENV)/bin/python -m pip install --quiet --upgrade --no-deps --target $(@D) peft==0.22.0 accelerate==1.16.0 psutil
	touch $@

.deps/peers/.created: bench/requirements.txt .deps/env/.created
	$(ENV)/bin/python -m venv --clear --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

.deps/infinity/.created: bench/infinity.txt | .deps/env/.created
	$(ENV)/bin/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@
