#!/usr/bin/env bash
# Calls the compute service with grpcurl, which learns the API by reflection.
# Usage: grpcurl.sh [HOST:PORT]
set -euo pipefail

grpcurl -plaintext -d @ "${1:-127.0.0.1:50051}" lockstep.compute.v1.ComputeService/Generate <<'REQUEST'
{
  "generation": {
    "prompt": {"chat": {"messages": [{"role": "user", "content": "In which year did the Berlin Wall fall?"}]}},
    "constraint": {"regex": "[0-9]{4}"}
  }
}
REQUEST
