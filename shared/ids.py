import secrets
import time


def new_id(prefix: str) -> str:
    """Ids sort by their time of making."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"
