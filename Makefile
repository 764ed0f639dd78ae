# See README.md for the targets, and docs/testing.md for what the tests cover.

PREFIX ?= /usr/local
STAGE := $(CURDIR)/build/stage
TARGET := $(or $(CARGO_TARGET_DIR),target)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# The names that programs built by clang 19 to 23 ask for, and the one that links.
ALIASES := libomptarget.so $(patsubst %,libomptarget.so.%.1,19 20 21 22 23)
FUZZ_SECONDS ?= 20
# `soak` adds `contention`.
RACES ?= linearizable
# These two have no tests that run without options of their own.
TESTED := --workspace --exclude davit-benches --exclude davit-loom-tests
LOOM := RUSTFLAGS="--cfg loom --cfg crossbeam_loom" CARGO_TARGET_DIR=$(TARGET)/loom
# The standard library is not instrumented, so its calls of `free` and `memcpy` would look like races.
TSAN := RUSTC_BOOTSTRAP=1 TSAN_OPTIONS=ignore_interceptors_accesses=1 \
  RUSTFLAGS="--cfg sanitized -Zsanitizer=thread -Cunsafe-allow-abi-mismatch=sanitizer"

# Passed through the environment, so that the shell never parses them.
export PREFIX DESTDIR
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: build install uninstall dist stage demo test test-rust test-loom test-fuzz test-planted test-races \
  test-miri test-release soak gpu-bundle header settings abi lint bench clean
.NOTPARALLEL:

build:
	@scripts/setup build
	cargo build --release --locked -p davit-capi -p davit-cli

install: build
	@scripts/install "$(TARGET)/release" $(VERSION) $(ALIASES)

uninstall:
	@scripts/uninstall

dist: build
	@scripts/setup packager
	@rm -rf build/dist && PREFIX=build/dist/tree DESTDIR= scripts/install "$(TARGET)/release" $(VERSION) $(ALIASES)
	@scripts/dist build/dist/tree $(VERSION) build/dist && rm -r build/dist/tree

stage:
	@scripts/setup compiler
	@$(MAKE) --no-print-directory install PREFIX="$(STAGE)" DESTDIR=

demo: stage
	build/stage/bin/davit cc -O2 -Wall -Werror capi/examples/heat.c -o build/heat -lm
	OMP_TARGET_OFFLOAD=mandatory build/heat

test: test-rust test-loom test-planted test-races test-fuzz

test-rust: stage
	@scripts/setup tests
	DAVIT_PREFIX="$(STAGE)" cargo test --locked --profile checked $(TESTED)

test-loom:
	$(LOOM) cargo test --locked --profile checked -p davit-loom-tests

test-fuzz:
	@scripts/setup compiler
	@scripts/setup fuzzer
	scripts/fuzz $(FUZZ_SECONDS)

soak: stage
	@scripts/setup cuda
	DAVIT_SOAK=1 DAVIT_PREFIX="$(STAGE)" cargo test --locked --profile checked $(TESTED) -- \
	  --nocapture --test-threads 1 life:: a_mixed_run generated:: generated_kernels:: an_end_in every_history a_suspended_thread
	@$(MAKE) --no-print-directory test-fuzz test-races FUZZ_SECONDS=600 RACES=contention

test-release: dist stage
	@scripts/setup tests
	@scripts/setup compilers
	DAVIT_PREFIX="$(STAGE)" cargo test --locked --profile checked $(TESTED) -- compilers::
	scripts/try-release $(VERSION)

gpu-bundle: stage
	@scripts/setup cuda
	scripts/gpu-bundle "$(STAGE)" build/davit-gpu-bundle

test-planted:
	$(LOOM) scripts/plant

test-races:
	$(TSAN) cargo test --locked --profile checked --target x86_64-unknown-linux-gnu -p davit-engine \
	  $(RACES:%=--test %)

# It needs a nightly toolchain with Miri. Crossbeam's epochs do not follow Stacked Borrows, and a thread's
# caches outlive its test.
test-miri:
	MIRIFLAGS="-Zmiri-tree-borrows -Zmiri-permissive-provenance -Zmiri-ignore-leaks -Zmiri-disable-isolation" \
	  cargo miri test --locked -p davit-engine --lib --test scopes --test properties -- raw:: a_buffer a_scope table_agrees

header:
	WRITE_HEADER=1 cargo test --profile checked -p davit-capi --test driver the_header_is_up_to_date

settings:
	WRITE_SETTINGS=1 cargo test --profile checked -p davit-capi --test driver the_page_of_settings

abi: stage
	WRITE_ABI=1 DAVIT_PREFIX="$(STAGE)" cargo test --profile checked -p davit-capi --test driver abi::

lint:
	@scripts/setup linters
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --profile checked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) -- -D warnings
	$(LOOM) cargo clippy --locked --profile checked -p davit-loom-tests --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --profile checked --no-deps -p davit-engine -p davit-common -p davit-compiler -p davit-backends -p davit-tools
	shellcheck .ci/run scripts/* capi/tests/cuda/bundle.sh capi/tests/cuda/double/compile capi/tests/cuda/lineinfo/bin/ptxas
	build/venv/bin/ruff check benches
	build/venv/bin/mypy --strict --cache-dir build/mypy benches

bench: stage
	@scripts/setup bench
	DAVIT_PREFIX="$(STAGE)" cargo bench --locked -p davit-benches
	build/venv/bin/python benches/report.py --criterion "$(TARGET)/criterion" build/stage/lib/davit

clean:
	rm -rf build "$(TARGET)" fuzz/target
