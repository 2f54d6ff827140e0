name: Verify results

# These steps install and run only the base branch's code, and read the pull request as data.
# GitHub takes this file itself from the pull request, so a pass proves nothing if the pull request changes .github/.
# Even then, a fork's job has a read-only token and no secrets, and pages.yml verifies again before it deploys.
on:
  pull_request:
    paths: ["leaderboards/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install .
      - name: Fetch the submission
        env:
          SUBMISSION: ${{ github.event.pull_request.head.sha }}
        run: git fetch origin "$SUBMISSION:refs/heads/submission"
      - run: bash .ci/verify-submission HEAD submission
