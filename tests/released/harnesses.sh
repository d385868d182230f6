# The `sh` blocks of docs/harnesses.md at commit dc4fda0.

printf 'Nr;Question;Model;Reply;Mark\n1;2 + 2?;smol;4;1\n2;3 + 3?;smol;7;0,5\n' > marks.csv
evl check marks.csv --column case=Nr --column output=Reply --column score=Mark
