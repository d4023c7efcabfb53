import secrets
import time


def new_id(prefix: str) -> str:
    """Return a new unique id. Ids with the same prefix sort by the time of their creation."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"
