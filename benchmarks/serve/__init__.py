"""Decode speed, throughput and latency of the services, beside llama-server."""
