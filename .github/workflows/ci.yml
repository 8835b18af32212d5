# The targets of .ci/run, each on a machine of its own.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  INSTALL_FLAGS: --no-compile
  PYTEST_ADDOPTS: --no-skips --durations=15

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        targets: [lint docs check-quick, test, test-slow, test-compile, test-installs]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # test-installs clones the checkout.
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make ${{ matrix.targets }}
