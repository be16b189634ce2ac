#!/bin/bash
# Projects this machine's package database into SQLite, kills Weir on the way, lets it resume, and
# checks the totals against a count made by awk.
#
#     examples/demo.sh WEIR [SECONDS]
set -euo pipefail
export LC_ALL=C

weir=$(realpath "${1:?usage: demo.sh WEIR [SECONDS]}")
seconds=${2:-6}
folder=$(mktemp -d)
running=
trap '[ -z "$running" ] || kill "$running"; rm -rf "$folder"' EXIT
cd "$folder"

step() {
    printf '\n== %s\n' "$*"
}

counted() {
    sqlite3 -readonly weir.db 'SELECT coalesce(sum(packages), 0) FROM sections' 2>/dev/null || echo 0
}

step "The packages of this machine, as JSON Lines"
dpkg-query --show --showformat '${Package}\t${Section}\t${Installed-Size}\n' >packages.tsv
sqlite3 :memory: 'CREATE TABLE packages (name, section, size)' '.mode tabs' \
    '.import packages.tsv packages' '.mode list' \
    "SELECT json_object('name', name, 'section', section, 'kib', size + 0) FROM packages" \
    >packages.jsonl
total=$(wc -l <packages.jsonl)
head -n 3 packages.jsonl
echo "... $total in all"

step "A consumer that adds them up. A line that it took twice, or missed, would show"
tee weir.yaml <<YAML
source: packages.jsonl
rate: $((total / seconds + 1))/s
key: /section
setup: CREATE TABLE IF NOT EXISTS sections (name TEXT PRIMARY KEY, packages INT, kib INT)
sink: >
  sql:INSERT INTO sections VALUES (:key, 1, json_extract(:body, '\$.kib'))
  ON CONFLICT (name) DO UPDATE SET packages = packages + 1, kib = kib + excluded.kib
YAML

for third in 1 2; do
    step "weir run weir.yaml, until a kill -9"
    "$weir" run weir.yaml &
    running=$!
    while (($(counted) < total * third / 3)); do
        kill -0 "$running"
        sleep 0.05
    done
    { kill -9 "$running" && wait "$running"; } 2>/dev/null || true
    running=
    printf '\nKilled with %d of %d counted.\n' "$(counted)" "$total"
done

step "weir run weir.yaml, to the end"
"$weir" run weir.yaml
"$weir" status weir.yaml

step "The largest sections"
sqlite3 -header -column weir.db 'SELECT * FROM sections ORDER BY kib DESC LIMIT 5'

step "The same totals by awk, straight from the package database"
awk -F '\t' '{ packages[$2]++; kib[$2] += $3 }
    END { for (name in kib) printf "%s|%d|%d\n", name, packages[name], kib[name] }' packages.tsv |
    sort >expected
sqlite3 -list -noheader weir.db 'SELECT * FROM sections' | sort | diff expected -
echo "Equal: $total packages in $(wc -l <expected) sections, each counted exactly once."
