"""What makes the OpenAPI document a guide: where to start, words for routes and fields, and recorded replies."""

import json
import tomllib
from importlib.resources import files
from typing import Any

Json = dict[str, Any]


def words() -> Json:
    return tomllib.loads(files(__name__).joinpath("words.toml").read_text("utf-8"))


def recorded() -> Json:
    """A real server's replies, by operation and by refusal. `python -m scripts.record_replies` makes them."""
    replies: Json = json.loads(files(__name__).joinpath("replies.json").read_bytes())
    return replies
