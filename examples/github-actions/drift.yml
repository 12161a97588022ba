# Each night, fails if a live service is not what main declares. It changes nothing.
name: Drift

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# It shares the deploy's queue, since a rollout that is under way looks like drift.
concurrency:
  group: stacks
  queue: max

defaults:
  run:
    shell: bash

jobs:
  drift:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        stack: [staging, production]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: pulumi/actions@v7 # With no command, it installs the CLI.
      - name: Install
        run: python -m pip install -r requirements.txt
      - name: Compare
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          SKYPILOT_SERVICE_ACCOUNT_TOKEN: ${{ secrets.SKYPILOT_SERVICE_ACCOUNT_TOKEN }}
          STACK: ${{ matrix.stack }}
        run: pulumi preview --stack "$STACK" --refresh --expect-no-changes --diff --non-interactive
