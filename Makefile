# Each target installs whatever it is missing, and says so. The steps are in scripts/.

# Where to build, and whether warnings are errors (ON or OFF).
export BUILD ?= build
export WERROR ?= OFF
# Flags for the benchmark: make bench ARGS="--kernels swiglu --sizes cache"
ARGS ?=

.PHONY: all demo test test-llvm test-cuda test-long test-aarch64 sanitize sanitize-threads lint format
.PHONY: ulp conformance test-programs fuzz gpu-check test-cuda-long bench examples clean venv package
.PHONY: conformance-cuda wheel archive test-install test-pytorch architectures onnx-tests
.NOTPARALLEL:

all:
	@scripts/install.sh build
	@scripts/build.sh $(BUILD) all -DCMAKE_BUILD_TYPE=Release

demo: all
	@scripts/demo.sh

test: package
	@scripts/test.sh

# The C tests again, with each tested LLVM but the one that Tenon picks.
test-llvm:
	@scripts/install.sh build c-tests tested-llvm
	@scripts/test_llvm.sh

# The CUDA target, compiled by NVRTC and run on a stand-in for the driver. It needs no GPU.
test-cuda: package
	@scripts/test_cuda.sh

test-cuda-long: package
	@scripts/test_cuda.sh --long

# All of PyTorch's OpInfo database: make conformance ARGS="--ways float32 --entries add"
conformance: package
	@TENON_CACHE_MIB=0 PYTHONPATH=bench .venv/bin/python tests/python/support/conformance.py $(ARGS)

# The same on CUDA tensors, over the stand-in if there is no GPU. It takes the same ARGS.
conformance-cuda: package
	@scripts/conformance_cuda.sh $(ARGS)

# ONNX's own tests of its operators, or those that match: make onnx-tests ARGS="--verbose resize"
onnx-tests: package
	@TENON_CACHE_MIB=0 .venv/bin/python tests/python/onnx_files/node_tests.py $(ARGS)

# Small models of many architectures, each run from a file: make architectures ARGS="vits fnet"
architectures: package
	@scripts/venv.sh architectures
	@HF_HUB_OFFLINE=1 PYTHONPATH=bench:tests/python:tests/python/support \
		.venv/bin/python -m architectures $(ARGS)

# New random programs from Hypothesis: make test-programs ARGS=1000
test-programs: package
	@RANDOM_PROGRAMS=$(or $(ARGS),50000) .venv/bin/python -m pytest -s tests/python/fusion/test_random_programs.py

# The worst error of each inlined float32 function, on every input: make ulp ARGS="exp tanh"
ulp: all
	@scripts/build.sh $(BUILD) ulp
	@$(BUILD)/ulp $(ARGS)

# What is too slow for .ci/run, such as the large models in each form that PyTorch can save them in.
test-long: package
	@scripts/build.sh $(BUILD) all -DCMAKE_BUILD_TYPE=Release -DTENON_TESTS=ON
	@scripts/build.sh $(BUILD)/sanitize all $(SANITIZED)
	@scripts/ctest.sh $(BUILD)/sanitize --tests-regex $(SLOW_IF_SANITIZED)
	@TENON_CACHE_MIB=0 $(BUILD)/sanitize/tests/c/test_out_of_memory --long
	@.venv/bin/python -m bench.published
	@TENON_COMMAND=$(BUILD)/tenon HF_HUB_OFFLINE=1 .venv/bin/python -m pytest -m long

# The wheel and the archive for ARCH, and the last commit by way of git, each used as a user would.
test-install: all venv wheel archive
	@scripts/install.sh bare-root $(filter aarch64,$(ARCH))
	@scripts/test_install.sh

# The Python tests with the oldest and the newest PyTorch, or with others: make test-pytorch ARGS=2.11
test-pytorch: venv
	@scripts/test_pytorch.sh $(ARGS)

# The C tests, the example graphs and bundles, cross-compiled and run under qemu-user.
test-aarch64:
	@scripts/install.sh build c-tests aarch64
	@scripts/test_aarch64.sh

# Debug turns on the asserts, and the verifiers between passes.
SANITIZED = -DCMAKE_BUILD_TYPE=Debug -DTENON_TESTS=ON -DTENON_SANITIZE=address,undefined
# These spend their time in LLVM, compiling for every CPU. test-long runs them with the sanitizers.
SLOW_IF_SANITIZED = '^test_(dots|levels)$$'

sanitize:
	@scripts/install.sh build c-tests
	@scripts/build.sh $(BUILD)/sanitize all $(SANITIZED)
	@scripts/ctest.sh $(BUILD)/sanitize --exclude-regex $(SLOW_IF_SANITIZED)

# ThreadSanitizer cannot start where addresses are randomised over more than 28 bits. A container
# may forbid turning that off.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

sanitize-threads:
	@scripts/install.sh build c-tests
	@for test in test_sharing test_threads; do \
		scripts/build.sh $(BUILD)/sanitize-threads $$test -DCMAKE_BUILD_TYPE=Debug \
			-DTENON_TESTS=ON -DTENON_SANITIZE=thread || exit; \
	done
	@TENON_CACHE_MIB=0 TSAN_OPTIONS="halt_on_error=1 $$TSAN_OPTIONS" $(FIXED_ADDRESSES) \
		ctest --test-dir $(BUILD)/sanitize-threads --tests-regex '^test_(sharing|threads)$$' \
		--output-on-failure --no-tests=error

# Over an hour of libFuzzer on the readers of files, or some of it: make fuzz ARGS="60 pickle npy"
fuzz: all package
	@scripts/install.sh fuzz
	@scripts/fuzz.sh $(ARGS)

lint: venv
	@scripts/lint.sh

format: venv
	@scripts/lint.sh --format
	@scripts/build.sh $(BUILD) operator_list
	@$(BUILD)/operator_list >docs/operator-list.md
	@.venv/bin/python -m bench.chart >docs/speed.svg

bench: all package
	@scripts/venv.sh bench
	@TENON_COMMAND=$(BUILD)/tenon .venv/bin/python -m bench $(ARGS)

# Needs a GPU and an installed PyTorch, and installs nothing. The script lists its variables.
gpu-check:
	@scripts/gpu_check.sh $(ARGS)

# Not part of `make test`, because they download pretrained models (600 MB).
examples: package
	@scripts/venv.sh examples
	.venv/bin/python examples/minilm.py
	.venv/bin/python examples/resnet.py
	.venv/bin/python examples/generate.py
	.venv/bin/python examples/transcribe.py

# Leaves .venv, which is slow to download.
clean:
	rm -rf $(BUILD) dist .mypy_cache .pytest_cache .ruff_cache .hypothesis

# .venv, with PyTorch and the pinned tools.
venv:
	@scripts/install.sh build c-tests python
	@scripts/venv.sh

# Tenon itself in .venv, around the library in $(BUILD). Only what has changed is compiled again.
package: venv
	@scripts/build.sh $(BUILD) tenon_static -DCMAKE_BUILD_TYPE=Release
	@echo "Building the Python package"
	@.venv/bin/pip install --quiet --no-build-isolation --no-deps \
		--config-settings build-dir=$(BUILD)/package \
		--config-settings "cmake.define.TENON_OBJECT=$(abspath $(BUILD))/tenon.o" \
		--config-settings cmake.define.TENON_WERROR=$(WERROR) --editable .

# The self-contained packages, in dist/, for this CPU or for another: make wheel ARCH=aarch64
wheel archive:
	@scripts/install.sh packages
	@packaging/build.sh $@
