name: CI

on:
  push:
    branches: ["**"]
  pull_request:
  # The release runs it for a tag.
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      # .ci/run expects Debian and root. The real nodes are containers of their own, inside this one.
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --init
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # scripts/check-install clones the checkout.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - name: Prepare the container
        run: |
          # These belong to the runner's user, whom git and a user namespace take for a stranger.
          chown -R 0:0 . "$HOME"
          rustup component add clippy rustfmt
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked --no-fail-fast
      - run: cargo run --locked -- run --standalone --once --cert-dir ./pki
