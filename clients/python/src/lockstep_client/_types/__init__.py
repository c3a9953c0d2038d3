"""Turns a Python type into a JSON Schema all of whose values pass Pydantic's validation."""
