# The `sh` blocks of docs/events.md at commit dc4fda0.

cat > demo.jsonl <<'EOF'
{"kind":"manifest","run":"demo","task":{"planned":{"sums":2}},"model":{"id":"smol"},"decoding":{"temperature":0}}
{"kind":"response","run":"demo","task":"sums","case":"a1","input":"2 + 2?","target":"4","output":"4","finish":"stop"}
{"kind":"grade","run":"demo","task":"sums","case":"a1","metric":"exact","score":1}
{"kind":"response","run":"demo","task":"sums","case":"a2","input":"7 + 8?","target":"15","output":"16","finish":"stop"}
{"kind":"grade","run":"demo","task":"sums","case":"a2","metric":"exact","score":0}
{"kind":"summary","run":"demo","scores":[{"task":"sums","metric":"exact","score":0.5}]}
{"kind":"close","run":"demo"}
EOF
evl check demo.jsonl
evl append --ack < demo.jsonl
evl export demo
