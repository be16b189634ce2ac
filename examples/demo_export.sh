#!/bin/bash
# Puts a CSV through a local stand-in for a model API, within its limits. It kills Weir on the way,
# lets it resume, and checks that each row has one answer.
#
#     examples/demo_export.sh WEIR [SECONDS]
set -euo pipefail

weir=$(realpath "${1:?usage: demo_export.sh WEIR [SECONDS]}")
rows=$((100 * ${2:-6}))
examples=$(realpath "$(dirname "$0")")
folder=$(mktemp -d)
running=
api=
trap 'kill $running $api 2>/dev/null || true; rm -rf "$folder"' EXIT
cd "$folder"

step() {
    printf '\n== %s\n' "$*"
}

step "An export of $rows reviews, made up for this"
texts=('"Great, and quick too"' 'Late again and the box was broken' '"It is a ""lamp"""')
{
    echo review,text
    for ((n = 1; n <= rows; n++)); do echo "$n,${texts[n % 3]}"; done
} | gzip >reviews.csv.gz
gzip -dc reviews.csv.gz | sed -n 1,4p

step "An API that allows 100 requests and 1,000 tokens a second"
mkfifo address
python3 "$examples/model_api.py" --port 0 --requests 100 --tokens 1000 --period 1 >address &
api=$!
read -r url <address
export API_KEY=demo no_proxy=127.0.0.1
tee weir.yaml <<YAML
source: reviews.csv.gz
sink: $url/v1/chat/completions
header: ['Authorization: Bearer \${API_KEY}']
body: '{"model": "m", "messages": [{"role": "user", "content": "Classify: {{/text}}"}]}'
rate: 100/s and 1000/s cost result:/usage/total_tokens
rate-headers: true
results: answers.jsonl
YAML

step "weir run weir.yaml, until a kill -9"
touch answers.jsonl
"$weir" run weir.yaml &
running=$!
while (($(wc -l <answers.jsonl) < rows / 2)); do
    kill -0 "$running"
    sleep 0.05
done
{ kill -9 "$running" && wait "$running"; } 2>/dev/null || true
running=
printf '\nKilled with %d of %d answered.\n' "$(wc -l <answers.jsonl)" "$rows"

step "weir run weir.yaml, to the end"
"$weir" run weir.yaml

step "The answers"
head -n 2 answers.jsonl
jq -r '.result.choices[0].message.content' answers.jsonl | sort | uniq -c
jq -r .input.review answers.jsonl | sort -n | diff <(seq "$rows") -
curl --silent "$url/usage" | jq -r --argjson rows "$rows" \
    '"Each of \($rows) rows has one answer. The kill cost \(.answered - $rows) calls, and the API refused \(.refused)."'
