"""The application: it greets whoever the query names."""

from collections.abc import Callable
from urllib.parse import parse_qs

StartResponse = Callable[[str, list[tuple[str, str]]], object]


def app(environ: dict[str, str], start: StartResponse) -> list[bytes]:
    name = parse_qs(environ["QUERY_STRING"]).get("name", ["world"])[0]
    start("200 OK", [("Content-Type", "text/plain; charset=utf-8")])
    return [f"Hello, {name}\n".encode()]
