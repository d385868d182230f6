# The `sh` blocks of docs/reviewer.md at commit dc4fda0.

(
  export EVL_HOME=publisher/home EVL_LEDGER=publisher/ledger
  evl init --name eval-team
  evl freeze fixtures/monday --name v1
  evl bundle v1 -o v1.zip --release
  evl key show > publisher.vkey
)

evl verify v1.zip --trust publisher.vkey

evl trust publisher.vkey
evl show v1.zip                  # who recorded it and when, settings, denominators, scores, caveats
evl show v1.zip --case a03       # one case; --raw adds the harness's own record
evl export v1.zip --csv > cases.csv
evl report v1.zip --seed 7 --html report.html

evl diagnose v1.zip fixtures/thursday
evl regrade v1.zip --grader contains

export EVL_LEDGER=publisher/ledger
evl verify
evl runs
evl log --kind admit,revoke,baseline,release,erasure
evl verify fixtures/monday       # are these very files in the ledger?

evl checkpoint > seen.txt
evl verify --since seen.txt

evl prove monday --case a03 --body a03.body > a03.proof
evl verify a03.proof --body a03.body --trust publisher.vkey
