# The `sh` blocks of docs/commands.md at commit dc4fda0.

evl check 'fixtures/lm-eval#repeat'

evl check nowhere --json || echo "exit $?"
