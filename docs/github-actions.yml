# Gates a pull request on a signed baseline. Copy this to .github/workflows/.
#
# Repository variables:
#   EVL_GIT_URL         the Git URL of evl's source
#   EVL_GIT_REV         the commit to install
#   EVL_BASELINE_KEY    the publisher's public key, as `evl key show` prints it
#
# This job gates files, and needs no key of its own. To gate a run in a ledger, also pass --trust with the public key of
# that ledger's first owner: a gate on a ledger that the job does not trust is inconclusive.
#
# Files in the repository:
#   evals/baseline.zip    from `evl bundle BASELINE -o evals/baseline.zip --scores-only --comparable`
#   evals/gate.toml       the rules, with max_lost, or a margin under [baseline]
#   evals/run             your script, which writes the harness's logs to the folder that it is given
name: Evaluation gate

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      EVL_GIT_URL: ${{ vars.EVL_GIT_URL }}
      EVL_GIT_REV: ${{ vars.EVL_GIT_REV }}
      EVL_BASELINE_KEY: ${{ vars.EVL_BASELINE_KEY }}
    steps:
      - uses: actions/checkout@v4

      # The baseline and the rules come from the target branch, so that a pull request is not judged by its own.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          sparse-checkout: evals

      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/evl
          key: evl-${{ runner.os }}-${{ runner.arch }}-${{ vars.EVL_GIT_REV }}

      - name: Install evl
        if: steps.cache.outputs.cache-hit != 'true'
        run: |
          rustup toolchain install stable --profile minimal
          cargo +stable install --locked --git "$EVL_GIT_URL" --rev "$EVL_GIT_REV" evidence-ledger

      - name: Verify the baseline
        run: evl verify base/evals/baseline.zip --trust "$EVL_BASELINE_KEY"

      - name: Run the evaluation
        run: evals/run logs

      - name: Gate
        run: >-
          evl gate ./logs --rules base/evals/gate.toml
          --baseline base/evals/baseline.zip --trust "$EVL_BASELINE_KEY"
          --junit gate.xml --markdown "$GITHUB_STEP_SUMMARY"

      - name: Say what changed
        if: failure() && hashFiles('gate.xml') != ''
        run: evl diagnose base/evals/baseline.zip ./logs --trust "$EVL_BASELINE_KEY"

      - uses: actions/upload-artifact@v4
        if: always() && hashFiles('gate.xml') != ''
        with:
          name: gate
          path: gate.xml
