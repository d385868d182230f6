# The `sh` blocks of docs/replay.md at commit dc4fda0.

evl replay fixtures/monday --to http://127.0.0.1:8080/v1 --trials 3 --dry-run

evl regrade fixtures/monday --grader contains --name monday-contains
evl regrade fixtures/monday --name monday-script -- sh -c 'grep -q Paris && echo 1 || echo 0'

evl isolate fixtures/lm-eval/max-tokens fixtures/lm-eval/grader-regex

cat > sums.csv <<'EOF'
id,input,target
a1,2 + 2,4
a2,7 + 8,15
EOF
cat > sums.toml <<'EOF'
name = "sums"
cases = "sums.csv"

[messages]
system = "Answer with one number."
examples = [["What is 1 + 5?", "6"]]
user = "What is {input}?"

[decoding]
temperature = 0
max_tokens = 20

[[graders]]
kind = "numeric"
EOF
evl run sums.toml --double
