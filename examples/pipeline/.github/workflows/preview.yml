# Comments on a pull request with each stack's plan. It needs no credentials for a controller.
name: Preview

on: pull_request

permissions:
  contents: read
  id-token: write # For your cloud's OIDC login to the state's bucket.
  pull-requests: write

concurrency:
  group: preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  preview:
    # A fork's pull request gets no secrets, so it can't read the state.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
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
      - name: Plan
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: |
          export SKIP_PROMOTION=1 # Staging gets this change only after the merge.
          status=0
          for stack in staging production; do
            printf '### Plan for %s\n\n' "$stack"
            pulumi preview --stack "$stack" --json --show-sames --non-interactive |
              pulumi-skyserve summary || status=$?
            printf '\n'
          done >"$RUNNER_TEMP/plans.md"
          exit "$status"
      - name: Comment
        if: ${{ !cancelled() }} # A plan that failed is worth reading too.
        env:
          GH_TOKEN: ${{ github.token }}
          REPOSITORY: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          # Every workflow comments as the same user, so ours is known by its first line.
          export MARK='<!-- pulumi-skyserve plan -->'
          body="$RUNNER_TEMP/comment.md"
          { echo "$MARK"; cat "$RUNNER_TEMP/plans.md"; } >"$body"
          issues="repos/$REPOSITORY/issues"
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          id=$(gh api "$issues/$NUMBER/comments" --paginate --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api "$issues/comments/$id" --method PATCH --field "body=@$body" --silent
          else
            gh api "$issues/$NUMBER/comments" --field "body=@$body" --silent
          fi
