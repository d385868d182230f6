# The `sh` blocks of docs/engineer.md at commit dc4fda0.

evl diagnose fixtures/monday fixtures/thursday

evl show fixtures/thursday --case a04      # one case: messages, output, grade
evl check fixtures/thursday                # one run: what is pinned, denominators, scores recomputed
evl diagnose fixtures/monday fixtures/thursday --html diff.html    # every differing case, side by side

evl diagnose fixtures/lm-eval/base fixtures/lm-eval/quant-swap --noise fixtures/lm-eval/repeat

evl check fixtures/inspect/server-stopped || echo "exit $?"

evl diagnose --record fixtures/monday fixtures/thursday
evl runs
evl verify

evl gate monday --tasks lab_arith,lab_capitals --min 0.5
evl gate thursday --tasks lab_arith,lab_capitals --min 0.5 || echo "exit $?"
