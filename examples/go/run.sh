#!/usr/bin/env bash
# Generates a Go client from the protos, and runs main.go with it. Usage: run.sh [HOST:PORT]
#
# It builds in GOPATH mode, with Debian's golang-go, golang-google-grpc-dev,
# golang-google-protobuf-dev, protoc-gen-go and protoc-gen-go-grpc.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/src/example"
cp "$here/main.go" "$work/src/example/"

# The protos name no Go package, so that each user can choose their own.
protos=()
options=paths=source_relative
for service in compute grammar; do
  protos+=("lockstep/$service/v1/$service.proto")
  options+=",M${protos[-1]}=example/lockstep/$service/v1"
done
protoc -I "$here/../../proto" --go_out="$options:$work/src/example" \
  --go-grpc_out="$options:$work/src/example" "${protos[@]}"

GO111MODULE=off GOPATH=$work:/usr/share/gocode go run example "${1:-127.0.0.1:50051}"
