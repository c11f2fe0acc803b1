name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # PyPI's torch installs gigabytes of CUDA libraries, and these runners have no GPU.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
  UV_TORCH_BACKEND: cpu

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: .ci/run

  colab:
    name: notebooks on Colab's versions
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: pip install --requirement .ci/colab.txt
      - name: Install kanpnp, which must replace nothing
        run: |
          pip freeze > "$RUNNER_TEMP/before.txt"
          pip install ".[notebooks]"
          pip freeze > "$RUNNER_TEMP/after.txt"
          if grep --fixed-strings --line-regexp --invert-match --file "$RUNNER_TEMP/after.txt" "$RUNNER_TEMP/before.txt"; then
            exit 1
          fi
      - run: pip install --constraint .ci/colab.txt nbval pytest pytest-xdist
      # A handout has no source/.
      - run: python -m pytest notebooks $(ls -d assignments/source 2>/dev/null)
