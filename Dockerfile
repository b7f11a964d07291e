# Serves the model directory or the export that is mounted at /model:
#   docker build -t maltu .
#   docker run -p 127.0.0.1:8000:8000 -v "$PWD/exports/emotion:/model:ro" --user "$(id -u)" maltu
# `docker build --target inference` gives an image without torch, which serves only exports.
# ONNX Runtime, which runs exports, has no build for Python 3.15 yet.
FROM python:3.14-slim AS source

WORKDIR /app
COPY pyproject.toml requirements.lock requirements-inference.txt README.md ./
COPY configs configs
COPY datamodules datamodules
COPY lightning_modules lightning_modules
COPY maltu maltu
COPY maltu_cli maltu_cli
COPY maltu_train maltu_train

# A container has its own loopback interface, so listen on all; `docker run -p` controls access.
ENV HOST=0.0.0.0 PORT=8000 MODEL=/model
# Any `--user` needs a user name, and a writable home directory for caches.
ENV HOME=/tmp USER=maltu HF_HUB_OFFLINE=1
EXPOSE 8000
HEALTHCHECK --start-period=120s CMD python -c "import urllib.request as web; web.urlopen('http://127.0.0.1:$PORT/health')"
ENTRYPOINT ["sh", "-c", "exec maltu serve \"$MODEL\" --host \"$HOST\" --port \"$PORT\" --allow_host localhost \"$@\"", "maltu"]

FROM source AS inference
# Bytecode would add 90 MB.
RUN python -m pip install --no-cache-dir --no-compile --constraint requirements.lock --requirement requirements-inference.txt
RUN python -m pip install --no-cache-dir --no-deps .
USER 65534

# The last stage is the default target.
FROM source AS full
RUN python -m pip install --no-cache-dir --constraint requirements.lock ".[export,serve]"
USER 65534
