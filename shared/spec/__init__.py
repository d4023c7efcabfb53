"""Requests and replies, defined once for the API, the workers, the client and the CLI."""
