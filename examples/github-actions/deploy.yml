# On a merge, rolls out staging and then production. A failure in staging stops there.
name: Deploy

on:
  push:
    branches: [main]

permissions:
  contents: read

# One run at a time. Without `queue`, a newer run would cancel the one that waits.
concurrency:
  group: stacks
  queue: max

defaults:
  run:
    shell: bash

jobs:
  deploy:
    runs-on: ubuntu-latest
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
      - name: Roll out
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          SKYPILOT_SERVICE_ACCOUNT_TOKEN: ${{ secrets.SKYPILOT_SERVICE_ACCOUNT_TOKEN }}
        run: |
          for stack in staging production; do
            pulumi up --stack "$stack" --refresh --yes --non-interactive
          done
