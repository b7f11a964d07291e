"""The `serve` command: serve a model over HTTP, with a demo page."""

import logging

from maltu.serving.run import serve
from maltu_cli.signatures import bind_arguments


def main(arguments: list[str]) -> None:
    """Run `serve` with the command-line `arguments`, and print its URL once it is ready."""
    [run_serve] = bind_arguments("serve", arguments, serve)
    for handler in logging.getLogger("maltu").handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    run_serve(on_ready=lambda url: print(f"Serving on {url}", flush=True))
