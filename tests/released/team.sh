# The `sh` blocks of docs/team.md at commit dc4fda0.

evl init --name eval-team
evl key show > owner.vkey
evl key generate --name ci -o ci.key > ci.vkey
evl key admit ci.vkey --role recorder

EVL_HOME=worker EVL_SIGNING_KEY=ci.key evl import fixtures/monday
EVL_HOME=worker evl verify --trust owner.vkey

evl mirror .evl backup
evl import fixtures/thursday
evl checkpoint > checkpoint.txt
evl verify --ledger backup --since checkpoint.txt || echo "exit $?"    # the backup is behind
evl mirror .evl backup
evl verify --ledger backup --since checkpoint.txt

evl import fixtures/lm-eval/base
mv .evl lost
evl mirror backup .evl
evl verify || echo "exit $?"
evl trust --accept
evl verify
