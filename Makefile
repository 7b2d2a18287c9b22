# Short names for the CMake commands. Each target installs what it lacks, and says so.
#
#   make            build the libraries and the command, under build/
#   make run        time and check the collectives between real processes
#   make test       run the quick tests of every layer, with the newest PyTorch and JAX; PART=comm runs one folder's
#   make test-all   those, the slow ones, the oldest PyTorch and JAX, and test-libraries
#   make site       build the Python package and install it into build/site, for PYTHONPATH
#   make test-python  test that package on the oldest and the newest PyTorch and JAX; ARGS replaces the folders
#   make test-libraries  run unchanged programs on transformers, accelerate, Lightning and Inductor, beside Gloo
#   make check-jax  run every JAX case in every layout on both versions, not a sample
#   make test-torch-suite  run PyTorch's own distributed tests on Gloo and on Coterie; ARGS=--help
#   make chaos      kill, stop and abort ranks at random, and time the detection; takes FAULTS and SEED
#   make gpu-check  run the GPU tests and timings on this machine's GPUs; needs only a C compiler
#   make lint       run the formatters' checks, the linters and the type checker
#   make compare    race four MPI libraries; ARGS=--help lists the options
#   make compare-hosts  race Open MPI and Gloo between two network namespaces; needs root
#   make compare-torch  race Gloo and DeepSpeed under PyTorch, on all-reduce and three examples; ARGS=--help
#   make traffic    count the cache lines and bytes of a call, for 2 to 256 ranks
#   make compare-jax  race JAX's own collectives, time the rewriting, and train a model on both
#   make fuzz       fuzz the readers of HLO text and arrays, for FUZZ_SECONDS each
#   make docs       build the manual and the C and Python references into build/docs/html
#   make dist       build an sdist and a manylinux wheel into build/dist
#   make install    install under PREFIX, through sudo if need be
#   make python     install the Python package and NumPy into the active virtual environment, or else into .venv

BUILD ?= build
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 60
FUZZ_CFLAGS ?= -O1
JOBS ?= $(shell nproc)
VENV := $(BUILD)/venv
NVIDIA := $(BUILD)/nvidia
FRAMEWORKS := $(BUILD)/frameworks
LIBRARIES := $(BUILD)/libraries
SITE := $(BUILD)/site
PYTHON_TESTS := $(wildcard tests/python tests/torch tests/jax)
C_FILES = $(shell git ls-files --cached --others --exclude-standard '*.[ch]')

export CMAKE_GENERATOR ?= Ninja
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(JOBS)
# Conda's packages come without usable bytecode, and compiling it afresh costs each rank of each test seconds.
unexport PYTHONDONTWRITEBYTECODE
configure = cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
tidy = xargs -n 4 -P $(JOBS) clang-tidy-14 --quiet --extra-arg=-fno-caret-diagnostics

.PHONY: all run test chaos gpu-check lint fuzz traffic compare compare-hosts install clean frameworks configure-tests require-tests
.PHONY: build-tests test-all docs dist
.PHONY: check-jax compare-jax site test-python test-oldest test-newest test-libraries test-torch-suite compare-torch

all:
	@bash scripts/require build
	$(configure) $(if $(wildcard $(BUILD)/CMakeCache.txt),,-DBUILD_TESTING=OFF)
	cmake --build $(BUILD) --target coterie_cli coterie_static all_reduce

run: all
	$(BUILD)/bin/coterie bench $(ARGS)

configure-tests: $(NVIDIA)/installed | require-tests
	$(configure) -DBUILD_TESTING=ON -DCOTERIE_NVIDIA=$(abspath $(NVIDIA))

require-tests:
	@bash scripts/require build python test hosts

# What `make test` leaves to `make test-all`, beside the Python tests that are marked slow.
SLOW := comm_warning|comm_set_up_faults|gpu_hlo|chaos_|kernels_(without|neon|conversions)|hosts_scale
ctest = cd $(BUILD) && ctest --parallel $$(($(JOBS) + 1)) --output-on-failure
pytest = $(VENV)/bin/pytest -rs --build=$(BUILD)
pytest_in = PYTHONPATH=$(abspath $(SITE)) $(FRAMEWORKS)/$(1)/bin/python -m pytest -rs --build=$(SITE)/coterie

build-tests: configure-tests
	cmake --build $(BUILD)

ifndef PART
test: build-tests site $(FRAMEWORKS)/newest/installed $(FRAMEWORKS)/openmpi/installed
	$(ctest) -E '$(SLOW)'
	$(pytest) -m 'not slow' $(addprefix --ignore=,$(PYTHON_TESTS) tests/libraries)
	$(call pytest_in,newest) -m 'not slow' $(PYTHON_TESTS)
else ifneq ($(filter tests/$(PART),$(PYTHON_TESTS)),)
test: site $(FRAMEWORKS)/newest/installed
	$(call pytest_in,newest) tests/$(PART) $(ARGS)
else ifeq ($(PART),libraries)
test: test-libraries
else
test: build-tests $(if $(wildcard tests/$(PART)/test_*.py),site frameworks $(FRAMEWORKS)/openmpi/installed)
	@test -d "tests/$(PART)" || { echo "PART must be a folder of tests/, and $(PART) is not" >&2; exit 2; }
	$(ctest) -L '^$(PART)$$'
	$(if $(wildcard tests/$(PART)/test_*.py),$(pytest) tests/$(PART) $(ARGS))
endif

test-all: test frameworks
	$(ctest) -R '$(SLOW)'
	$(pytest) -m slow $(addprefix --ignore=,$(PYTHON_TESTS) tests/libraries)
	$(call pytest_in,newest) -m slow $(PYTHON_TESTS)
	$(call pytest_in,oldest) -m 'not slow' $(PYTHON_TESTS)
	@$(MAKE) --no-print-directory test-libraries

site: $(VENV)/installed $(VENV)/headers-installed
	@bash scripts/require build python
	rm -rf $(SITE)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps --no-compile \
	  --config-settings=build-dir=$(BUILD)/wheel $(addprefix --config-settings=cmake.args=,$(CMAKE_FLAGS)) \
	  --target $(SITE) .

test-python: test-oldest test-newest
test-oldest test-newest: test-%: site $(FRAMEWORKS)/%/installed
	$(call pytest_in,$*) $(or $(ARGS),$(PYTHON_TESTS))

test-libraries: site $(LIBRARIES)/test/installed
	PYTHONPATH=$(abspath $(SITE)) $(LIBRARIES)/test/bin/python -m pytest --build=$(SITE)/coterie tests/libraries

test-torch-suite: site frameworks
	for version in oldest newest; do PYTHONPATH=$(abspath $(SITE)) \
	  $(FRAMEWORKS)/$$version/bin/python tests/torch/pytorch_suite.py $(ARGS) || exit; done

chaos: FAULTS ?= 2000
chaos: SEED ?= 1
chaos: configure-tests
	cmake --build $(BUILD) --target chaos chaos_timings
	$(BUILD)/bin/chaos $(FAULTS) $(SEED)
	$(BUILD)/bin/chaos $$(($(FAULTS) / 4 + 1)) $(SEED) hosts
	bash tests/hosts/on_test_network $(BUILD)/bin/chaos $$(($(FAULTS) / 4 + 1)) $(SEED) hosts || test $$? = 77
	bash tests/hosts/on_test_network $(BUILD)/bin/chaos $$(($(FAULTS) / 4 + 1)) $(SEED) network || test $$? = 77
	$(BUILD)/bin/chaos_timings

gpu-check:
	@$(MAKE) --silent --jobs=$(JOBS) -f tests/gpu/check.mk OUT=$(BUILD)/gpu-check
	@bash tests/gpu/check $(BUILD)/gpu-check

lint: configure-tests site frameworks
	@bash scripts/require lint
	@echo clang-format; clang-format-14 --dry-run --Werror $(C_FILES)
	@echo clang-tidy; echo $(filter-out python/%,$(filter %.c,$(C_FILES))) | $(tidy) -p $(BUILD) \
	  --extra-arg=-isystem$$(pkg-config --variable=includedir mpich) --extra-arg=-I$(CURDIR)/include \
	  --extra-arg=-idirafter$(abspath $(FRAMEWORKS))/newest/include
	@echo $(filter python/%.c,$(C_FILES)) | $(tidy) -p $(BUILD)/wheel
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

compare: all $(VENV)/installed
	@$(VENV)/bin/python benchmarks/compare.py --build=$(BUILD) $(ARGS)

check-jax:
	@$(MAKE) --no-print-directory test-python ARGS="tests/jax --all-cases"

compare-jax: site $(FRAMEWORKS)/newest/installed
	@PYTHONPATH=$(abspath $(SITE)) $(FRAMEWORKS)/newest/bin/python benchmarks/compare_jax.py $(ARGS)

compare-hosts: all $(VENV)/installed
	@bash scripts/require hosts
	@$(VENV)/bin/python benchmarks/compare_hosts.py --build=$(BUILD) $(ARGS)

compare-torch: site $(LIBRARIES)/compare/installed
	@PYTHONPATH=$(abspath $(SITE)) TORCH_EXTENSIONS_DIR=$(abspath $(LIBRARIES))/extensions COTERIE_TORCH=0 \
	  OMP_NUM_THREADS=1 $(SITE)/coterie/bin/coterie run -n 2 --no-pin $(LIBRARIES)/compare/bin/python \
	  benchmarks/compare_torch.py $(ARGS)

traffic: configure-tests $(VENV)/installed
	cmake --build $(BUILD) --target traffic
	@$(VENV)/bin/python benchmarks/count_traffic.py --build=$(BUILD)

fuzz:
	@bash scripts/require build test fuzz
	cmake -S . -B $(BUILD)/fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang-14 \
	  -DCOTERIE_SANITIZE=address,undefined,fuzzer-no-link \
	  -DCMAKE_C_FLAGS_RELEASE="$(FUZZ_CFLAGS) -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"
	cmake --build $(BUILD)/fuzz --target fuzz_module fuzz_arrays
	bash tests/hlo/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS) module arrays

docs: export DOXYGEN_OUTPUT := $(abspath $(BUILD))/docs/doxygen
docs: site $(BUILD)/docs-tools/installed
	@bash scripts/require docs
	rm -rf $(BUILD)/docs && mkdir -p $(BUILD)/docs/pages
	doxygen docs/site/Doxyfile
	PYTHONPATH=$(abspath $(SITE)) $(BUILD)/docs-tools/bin/sphinx-build --quiet --fail-on-warning \
	  --conf-dir docs/site $(BUILD)/docs/pages $(BUILD)/docs/html

dist: $(BUILD)/dist-tools/installed
	@bash scripts/require build python
	rm -rf $(BUILD)/dist
	$(<D)/bin/python -m build --outdir $(BUILD)/dist .
	PATH="$(abspath $(<D))/bin:$$PATH" auditwheel repair --wheel-dir $(BUILD)/dist $(BUILD)/dist/*-linux_*.whl
	rm $(BUILD)/dist/*-linux_*.whl

install: all
	@bash scripts/install $(BUILD) "$(PREFIX)"

.PHONY: python
python: ENVIRONMENT = $(or $(VIRTUAL_ENV),$(CONDA_PREFIX),.venv)
python:
	@bash scripts/require build python
	test -x "$(ENVIRONMENT)/bin/python" || python3 -m venv "$(ENVIRONMENT)"
	"$(ENVIRONMENT)/bin/python" -m pip install --quiet --disable-pip-version-check . numpy
	$(if $(VIRTUAL_ENV)$(CONDA_PREFIX),,@echo "To use it: source .venv/bin/activate")

clean:
	rm -rf $(BUILD)

$(VENV)/installed: requirements-dev.txt
	@bash scripts/require python
	@echo "Installing the Python tools into $(VENV)"
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(BUILD)/%-tools/installed: requirements-%.txt
	@bash scripts/require python
	@echo "Installing the tools of $< into $(@D)"
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(VENV)/headers-installed: | $(VENV)/installed
	@echo "Installing jaxlib and apache-tvm-ffi into $(VENV), for their headers"
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile 'jaxlib>=0.10.2' \
	  'apache-tvm-ffi>=0.1.6'
	@touch $@

$(NVIDIA)/installed: requirements-nvidia.txt | $(VENV)/installed
	@echo "Installing NVIDIA's headers and libraries into $(NVIDIA)"
	rm -rf $(NVIDIA)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --target $(NVIDIA) -r $<
	@touch $@

# The oldest and the newest PyTorch and JAX that we test. conda-forge's PyTorch is a tenth the size of PyPI's.
frameworks: $(FRAMEWORKS)/oldest/installed $(FRAMEWORKS)/newest/installed
$(FRAMEWORKS)/oldest/installed: CONDA := python=3.11 pytorch-cpu=2.10
$(FRAMEWORKS)/oldest/installed: PIP := jax==0.10.2
$(FRAMEWORKS)/newest/installed: CONDA := python=3.13 pytorch-cpu=2.14
$(FRAMEWORKS)/newest/installed: PIP := jax==0.12.1
$(FRAMEWORKS)/%/installed: | $(VENV)/installed
	$(VENV)/bin/python scripts/conda_environment.py $(@D) $(CONDA) numpy pip
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action=ignore $(PIP) \
	  expecttest $(shell grep ^pytest requirements-dev.txt)
	@touch $@

# Two environments, since the other libraries behave differently where they find DeepSpeed.
$(LIBRARIES)/compare/installed: MORE := deepspeed==0.20.4
$(LIBRARIES)/%/installed: requirements-libraries.txt $(FRAMEWORKS)/newest/installed
	@bash scripts/require test
	@echo "Installing transformers, accelerate and Lightning into $(@D)"
	$(FRAMEWORKS)/newest/bin/python -m venv --system-site-packages --without-pip $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-build-isolation -r $< $(MORE)
	@touch $@

# For tests/hosts: Open MPI's launcher, and the current release of UCX.
$(FRAMEWORKS)/openmpi/installed: | $(VENV)/installed
	$(VENV)/bin/python scripts/conda_environment.py $(@D) openmpi=5 ucx=1.22
	@touch $@
