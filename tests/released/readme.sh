# The `sh` blocks of README.md at commit dc4fda0.

evl diagnose fixtures/monday fixtures/thursday --html why.html   # why do they differ?
evl import fixtures/monday --policy public                       # keep the evidence
evl freeze monday --name v1 && evl bundle v1 -o v1.zip           # publish a baseline
evl verify v1.zip --trust "$(evl key show)"                      # check it, offline
