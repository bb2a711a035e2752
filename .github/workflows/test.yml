name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # The tests hang programs on purpose, so only the deadline may end this run.
      - uses: ./
        with:
          run: make test test-slow
          stall: 10m
          on-stall: report
          timeout: 50m

  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install ".[dev]"
      - run: hangdiag doctor
      - name: Test what needs no Linux
        uses: ./
        with:
          run: python -m pytest tests/traces tests/cli/test_settings.py tests/cli/test_terminal.py
          timeout: 10m
      - name: Diagnose a live deadlock
        id: deadlock
        continue-on-error: true
        uses: ./
        with:
          run: python tests/programs/lock_order_globals.py
          stall: 5s
          on-stall: kill
          timeout: 2m
          retention-days: 3
        env:
          HANGDIAG_SUDO: "1"
      - name: Check that it was noticed
        env:
          HUNG: ${{ steps.deadlock.outputs.hung }}
        run: test "$HUNG" = true
