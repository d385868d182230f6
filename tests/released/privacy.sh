# The `sh` blocks of docs/privacy.md at commit dc4fda0.

cat > support.toml <<'EOF'
name = "support"
owner = "privacy team"
tags = ["customer-data"]
retention_days = 90

[content]
encrypt = true

[scores]
publish = true

[kinds.raw]
store = false

[mask]
patterns = ['[\w.+-]+@[\w-]+\.[\w.]+']
fields = ["customer_name"]
EOF
evl key generate --age
evl policy check support.toml
evl import fixtures/monday --policy support.toml

EVL_HOME=auditor evl key generate --age > auditor.pub
evl key share auditor.pub --run monday
EVL_HOME=auditor evl show monday --case a04

evl erase monday --case a04 --reason "request 17" || echo "exit $?"    # only shows what would go
evl erase monday --case a04 --reason "request 17" --yes
evl verify

evl hold monday --reason "dispute 4"
evl erase monday --reason "clean-up" --yes || echo "exit $?"
evl hold monday --lift --reason "settled"

EVL_HOME=auditor evl key show > auditor.vkey
evl key admit auditor.vkey --role reviewer --name auditor
evl key revoke auditor --reason "audit finished"
evl key rotate
evl key list
