# Each night, fails if a live service is not what main declares. It changes nothing.
name: Drift

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write # For your cloud's OIDC login to the state's bucket.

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
    environment:
      name: ${{ matrix.stack }} # Each environment has its own SKYPILOT_SERVICE_ACCOUNT_TOKEN.
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: pulumi/actions@v7 # With no command, it installs the CLI.
        with:
          pulumi-version: 3.277.0
      - name: Install
        run: python -m pip install -r requirements.txt
      - name: Compare
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          SKYPILOT_SERVICE_ACCOUNT_TOKEN: ${{ secrets.SKYPILOT_SERVICE_ACCOUNT_TOKEN }}
          STACK: ${{ matrix.stack }}
        run: |
          status=0
          pulumi preview --stack "$STACK" --refresh --expect-no-changes --diff --non-interactive || status=$?
          case $status in
            0) ;;
            7) echo "::error title=Drift::$STACK is not what main declares." ;;
            *) echo "::error title=Not checked::$STACK could not be read. Is its controller down?" ;;
          esac
          exit "$status"
