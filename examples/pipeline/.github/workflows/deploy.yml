# On a merge, rolls out staging, and then promotes it to production if it has passed.
name: Deploy

on:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write # For your cloud's OIDC login to the state's bucket.

# One run at a time. Without `queue`, a newer run would cancel the one that waits.
concurrency:
  group: stacks
  queue: max

defaults:
  run:
    shell: bash

jobs:
  staging:
    runs-on: ubuntu-latest
    environment: staging # Each environment has its own SKYPILOT_SERVICE_ACCOUNT_TOKEN.
    env:
      STACK: staging
    steps: &steps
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
      - name: Roll out
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          SKYPILOT_SERVICE_ACCOUNT_TOKEN: ${{ secrets.SKYPILOT_SERVICE_ACCOUNT_TOKEN }}
        run: pulumi up --stack "$STACK" --refresh --yes --non-interactive

  production:
    needs: staging
    runs-on: ubuntu-latest
    environment: production
    env:
      STACK: production
    steps: *steps
