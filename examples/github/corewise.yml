# Fails a pull request unless its server is shown to keep 95% of the capacity of its base.
# Copy it to .github/workflows/, and change the step that builds and the two commands.
name: Capacity

# A pull request can read only its own caches and those of its base and the default branch. So pushes to main build
# corewise for all of them, and a daily run keeps GitHub from evicting it.
on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * *"

permissions:
  contents: read

env:
  # Set these two variables in the repository's settings: the address of corewise's Git repository, and a commit.
  COREWISE_GIT: ${{ vars.COREWISE_GIT }}
  COREWISE_REV: ${{ vars.COREWISE_REV }}

jobs:
  # A job saves its cache only if it succeeds, so this one is apart from the gate.
  install:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/corewise
          key: corewise-${{ runner.os }}-${{ runner.arch }}-${{ vars.COREWISE_REV }}
      - name: Install corewise
        if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$COREWISE_GIT" --rev "$COREWISE_REV" corewise

  compare:
    needs: install
    # A skipped job counts as passed, so it also runs, and fails, when the installation failed.
    if: ${{ github.event_name == 'pull_request' && !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v4
        with:
          path: head
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/corewise
          key: corewise-${{ runner.os }}-${{ runner.arch }}-${{ vars.COREWISE_REV }}
          fail-on-cache-miss: true

      - name: Build both servers
        run: make -C base server && make -C head server

      # Both run in turns on this one machine, so its changes of speed cancel out.
      # Exit code 1 is a regression. 5 is undecided: raise --budget or --max-regression, or use a quieter runner.
      - name: Compare them
        run: |
          corewise compare 'base=command:base/server {{port}}' 'pr=command:head/server {{port}}' \
            --slo 'p99<20ms' --budget 5m --max-regression 5% --out capacity --markdown "$GITHUB_STEP_SUMMARY"

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: capacity
          path: capacity
