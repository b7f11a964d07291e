"""`serve`: load a model, and run the HTTP server."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path

from maltu.errors import require
from maltu.extras import require_extra
from maltu.models.classifier import Classifier
from maltu.models.directory import (
    compute_model_hash,
    find_model_directory,
    is_builtin_name,
    resolve_model_directory,
)
from maltu.models.scorer import Precision
from maltu.serving.limits import DEFAULT_LIMITS, ServerLimits

logger = logging.getLogger("maltu")


def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    name: str | None = None,
    allow_host: Collection[str] = (),
    device: str | None = None,
    precision: Precision | None = None,
    exact: bool = False,
    limits: ServerLimits = DEFAULT_LIMITS,
    on_ready: Callable[[str], object] = logger.info,
) -> None:
    """Serve a model over HTTP until interrupted, with a demo page.

    Args:
        model: A model or run directory, builtin:emotions, builtin:kote, or the hub name of a
            transformers classifier.
        host: The address to listen on. Only this machine reaches the default.
        port: The port to listen on; 0 selects a free one.
        name: The model's name in /health and on the page; by default, its directory's name.
        allow_host: An additional name to accept in the Host header, such as a proxy's;
            may be repeated.
        device: Such as cpu or cuda:1; by default a GPU, if there is one.
        precision: Of an encoder's linear layers; by default, the one that the model was fitted in.
        exact: Run every member of an ensemble on every text, in fp32. It is slower.
        on_ready: Called with the server's URL once the model has loaded.
    """
    # An empty host would mean every interface.
    require(host, "--host is empty; leave it out to serve this machine alone")
    require(0 <= port < 2**16, f"--port must be from 0 to 65535, not {port}")
    require_extra("serve")

    from maltu.serving import server
    from maltu.serving.app import create_app

    # The socket is bound before the model loads, so that a port in use is reported at once.
    with server.create_listener(host, port) as listener:
        classifier = Classifier.load(model, device, precision, exact=exact)
        # A warm-up call: the first one is slow, and it fails early if the model cannot run.
        classifier.predict("좋아", contexts="")
        is_loopback = server.is_loopback(listener)
        allowed_hosts = None
        if is_loopback or allow_host:
            hostnames = (*server.LOOPBACK_NAMES, host, listener.getsockname()[0], *allow_host)
            allowed_hosts = {hostname.lower() for hostname in hostnames}
        if not is_loopback:
            logger.warning("Anyone who can reach this address can use the model.")
        model_name = name or _get_default_name(model)
        model_hash = compute_model_hash(resolve_model_directory(model))
        app = create_app(classifier, model_name, model_hash, limits, allowed_hosts)
        on_ready(server.format_url(listener))
        server.make_server(app, limits.max_queue).run([listener])


def _get_default_name(model: str | Path) -> str:
    """Return a built-in or hub name as it is, or a directory's name: for `model/`, its run's."""
    model_directory = find_model_directory(model).resolve()
    if is_builtin_name(model) or not model_directory.is_dir():
        return str(model)
    if model_directory.name == "model":
        return model_directory.parent.name
    return model_directory.name
