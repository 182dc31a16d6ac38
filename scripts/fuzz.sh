#!/bin/sh
# Usage: fuzz.sh DURATION
# Runs every fuzz target for that long. An input that fails is kept in its package's testdata.
set -eu
git grep '^func Fuzz' -- '*_test.go' | while IFS=':(' read -r file declaration _; do
	go test -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "$1" -fuzzminimizetime 5s "./$(dirname "$file")"
done
