#!/bin/bash
# Fetches Apache Kafka's jars from Maven into .tools/kafka, or into $TOOLS_DIR/kafka.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
folder=$(realpath --canonicalize-missing "${TOOLS_DIR:-$here/../../.tools}/kafka")

# The folder remembers what it was made from, so a second run costs nothing.
cmp --silent "$here/pom.xml" "$folder/.made-from" && exit
echo "Fetching Apache Kafka"
rm -rf "$folder"
mvn --batch-mode --quiet --file "$here/pom.xml" -DoutputDirectory="$folder" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
cp "$here/pom.xml" "$folder/.made-from"
