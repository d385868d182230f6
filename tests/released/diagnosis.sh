# The `sh` blocks of docs/diagnosis.md at commit dc4fda0.

evl diagnose fixtures/monday fixtures/thursday --effect 0.05 --all
evl diagnose fixtures/monday fixtures/thursday --claim decoding --json
