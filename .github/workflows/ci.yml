name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The tests install Debian 12's compilers, and the packages are built against its C library.
    container:
      image: rust:1.95-bookworm
      # gdb traces a kernel, and the tests of orphaned processes need somebody to reap them.
      options: --init --cap-add=SYS_PTRACE --security-opt seccomp=unconfined
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: .ci/run
