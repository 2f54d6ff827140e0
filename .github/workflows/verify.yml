name: Verify results

# This event runs the base branch's copy of this file. The pull request is only ever read as data.
on:
  pull_request_target:
    paths: ["leaderboards/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install .
      - name: Fetch the submission
        env:
          NUMBER: ${{ github.event.pull_request.number }}
        run: git fetch origin "refs/pull/$NUMBER/head:submission"
      - run: bash .ci/verify-submission HEAD submission
