name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: lint, rust: "1.95", components: "clippy,rustfmt", targets: lint }
          - { name: tests, rust: "1.95", targets: demo test-rust }
          - { name: models, rust: "1.95", targets: test-loom test-planted }
          - { name: races, rust: "1.95", targets: test-races }
          - { name: fuzz, rust: "1.95", targets: test-fuzz }
          # The oldest Rust that the README names.
          - { name: oldest, rust: "1.92", targets: demo }
          - { name: miri, rust: nightly, components: "miri,rust-src", targets: test-miri }
    runs-on: ubuntu-latest
    # The tests install Debian 12's compilers, and the packages are built against its C library.
    container:
      image: rust:1.95-bookworm
      # gdb traces a kernel, and the tests of orphaned processes need somebody to reap them.
      options: --init --cap-add=SYS_PTRACE --security-opt seccomp=unconfined
    env:
      RUSTUP_TOOLCHAIN: ${{ matrix.rust }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: >-
          rustup toolchain install ${{ matrix.rust }} --profile minimal
          ${{ matrix.components && format('--component {0}', matrix.components) }}
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.name }}
          workspaces: |
            .
            fuzz
      - run: make ${{ matrix.targets }}
