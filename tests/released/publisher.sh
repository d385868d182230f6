# The `sh` blocks of docs/publisher.md at commit dc4fda0.

evl init --name eval-team
evl import fixtures/monday
evl check monday

evl label monday --case a03 model-failure --note "47 + 38 is not 111"
evl export monday --csv > sheet.csv    # fill in its label and note columns, or write your own:
cat > sheet.csv <<'EOF'
case,label,note
c06,model-failure,names Rio de Janeiro
c08,model-failure,names Geneva
EOF
evl label monday --from sheet.csv

evl freeze monday --name v1 \
  --question "Does the model get short sums and capitals right?" \
  --decision "Compare later models against this run." \
  --caveat "Twenty cases can show only large differences."

evl freeze fixtures/inspect/server-stopped --name partial || echo "exit $?"
evl freeze server-stopped --name partial \
  --caveat "execution: the server stopped after six answers" \
  --caveat "contract: quote only the bounds"

evl report v1 > report.md
evl report v1 --html report.html

evl bundle v1 -o v1-scores.zip --scores-only
evl bundle v1 -o v1.zip --release
evl key show > publisher.vkey
evl verify v1.zip --trust publisher.vkey
