# The `sh` blocks of docs/gates.md at commit dc4fda0.

evl gate fixtures/monday --tasks lab_arith,lab_capitals --min 0.5

evl gate fixtures/lm-eval/repeat --tasks lab_suite --baseline fixtures/lm-eval/base --margin 0.2
evl gate fixtures/lm-eval/repeat --tasks lab_suite --baseline fixtures/lm-eval/base --margin 0.02 || echo "exit $?"

cat > gate.toml <<'EOF'
min = 0.5
max_errored = 0
max_truncated = "10%"

[tasks.lab_arith]
metric = "pattern"
min = 0.3

[tasks.everything]

[suites.everything]
members = ["lab_arith", "lab_capitals"]
aggregation = "weighted"
EOF
evl gate fixtures/monday --rules gate.toml

evl gate --register --rules gate.toml
evl import fixtures/monday
evl gate monday --rules gate.toml

evl gate monday --rules gate.toml --junit gate.xml --markdown gate.md
