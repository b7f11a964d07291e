"""`serve`: the command in a subprocess, and its queue around a model that blocks."""

import json
import logging
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from maltu import Classifier
from maltu.labels import LabelSet
from maltu.models.directory import compute_model_hash
from maltu.serving import requests
from tests.helpers.runs import TRAIN_COMMAND, read_sample_emotions
from tests.helpers.servers import run_server, wait_until

JSON_HEADERS = {"Content-Type": "application/json"}
SECRET = "secret-text"


def create_client(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=120)


@pytest.fixture(scope="module")
def server_client(trained_run):
    limits = ["--max_texts=20", "--max_characters=1000", "--max_body_bytes=50000"]
    command = [*TRAIN_COMMAND, "serve", trained_run, "--port=0", "--allow_host=Proxy.test", *limits]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        first_line = process.stdout.readline()
        assert first_line.startswith("Serving on http://127.0.0.1:")
        with create_client(first_line.split()[-1]) as client:
            yield client
    finally:
        process.terminate()
        log = process.communicate()[0]
    # Only the status of a failed request is logged, and never its text.
    *errors, shutdown, stop = [line.split(" ", 2)[2] for line in log.splitlines()]
    error_pattern = r"WARNING POST /predict failed with status 4\d\d\."
    assert all(re.fullmatch(error_pattern, line) for line in errors)
    assert shutdown == "INFO Shutting down on SIGTERM; open requests: 0."
    assert re.fullmatch(r"INFO Stopped; requests answered: \d+\.", stop)


@pytest.mark.slow
def test_concurrent_clients_get_their_own_predictions(server_client, trained_run):
    classifier, texts = Classifier.load(trained_run), read_sample_emotions()["text"].to_list()
    texts_by_client = [texts[9 * index : 9 * index + index % 9] for index in range(64)]
    texts_by_client[0] = ["", "무서워 " * 200, "\x00😀"]
    with ThreadPoolExecutor(64) as executor:
        responses = list(
            executor.map(
                lambda request_texts: server_client.post("/predict", json={"texts": request_texts}),
                texts_by_client,
            )
        )
    for request_texts, response in zip(texts_by_client, responses, strict=True):
        for actual, prediction in zip(
            response.json()["predictions"], classifier.predict(request_texts), strict=True
        ):
            assert actual.pop("probabilities") == pytest.approx(prediction.probabilities, abs=1e-5)
            assert actual.pop("confidence") == pytest.approx(prediction.confidence, abs=1e-5)
            assert actual == {
                "label": prediction.label,
                "labels": prediction.labels,
                "truncated": prediction.truncated,
            }
    explained = server_client.post(
        "/predict", json={"texts": ["", "정말 무서워"], "explain": True}
    ).json()
    blank, words = (item["words"] for item in explained["predictions"])
    expected = dict(classifier.explain("정말 무서워")[0])
    assert {item["word"]: item["weight"] for item in words} == pytest.approx(expected, abs=1e-5)
    assert blank == []


def test_min_confidence_applies_per_request(server_client):
    def post_request(min_confidence):
        return server_client.post(
            "/predict", json={"texts": ["무서워"], "min_confidence": min_confidence}
        )

    confidence = post_request(0).json()["predictions"][0]["confidence"]
    with ThreadPoolExecutor(8) as executor:
        responses = executor.map(post_request, [confidence - 0.001, confidence + 0.001] * 4)
    assert [len(response.json()["predictions"][0]["labels"]) for response in responses] == [
        1,
        0,
    ] * 4
    assert post_request(70).status_code == post_request("0.5").status_code == 422


def test_responses_include_hash_of_model_files(server_client, tmp_path, trained_run):
    model_copy = shutil.copytree(trained_run / "model", tmp_path / "copy")
    (model_copy / "README.md").write_text("edited", encoding="utf-8")
    responses = server_client.get("/health"), server_client.post("/predict", json={"texts": []})
    original_hash = compute_model_hash(model_copy)
    assert {response.json()["model_hash"] for response in responses} == {original_hash}
    weights = model_copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert compute_model_hash(model_copy) != original_hash


def test_metrics_count_requests_and_labels(server_client):
    def read_samples():
        families = text_string_to_metric_families(server_client.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    before = read_samples()
    label = server_client.post("/predict", json={"texts": [SECRET] * 3}).json()["predictions"][0][
        "label"
    ]
    server_client.post("/predict", json={"texts": 1})
    increments = {name: value - before.get(name, 0) for name, value in read_samples().items()}
    assert (
        increments["maltu_requests_total", "200"] == increments["maltu_requests_total", "422"] == 1
    )
    assert increments["maltu_labels_total", label] == increments[("maltu_texts_total",)] == 3
    assert increments[("maltu_request_seconds_count",)] == 2 and SECRET not in str(increments)


def test_health_openapi_and_pages_are_served(server_client):
    health = server_client.get(f"/health?{SECRET}").json()
    assert (health["model"], len(health["labels"]), health["limits"]["max_texts"]) == ("run", 7, 20)
    predict = server_client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert predict["requestBody"]["content"]["application/json"]["schema"]["required"] == ["texts"]
    assert "POST /predict" in server_client.get("/docs").text and "413" in predict["responses"]
    for path in ("/", "/docs", "/try.js", "/style.css"):
        page = server_client.get(path).raise_for_status().text
        assert "://" not in page.replace("http://127.0.0.1:8000", "")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not JSON"),
        (f'{{"texts": ["{SECRET}"', 400, "not JSON"),
        (f'{{"texts": ["{SECRET} \\ud83d"]}}', 400, "not JSON"),
        ('{"texts": ["좋아"]}'.encode("cp949"), 400, "UTF-8"),
        ('{"texts": ' + "[" * 20000, 400, "not JSON"),
        ([SECRET], 422, "the body"),
        ({"texts": SECRET}, 422, "texts:"),
        ({"texts": [SECRET, 5]}, 422, "texts.1"),
        ({"texts": [], SECRET: 1}, 422, "only fields"),
        ({"texts": [], "explain": SECRET}, 422, "explain"),
        ({"texts": [SECRET] * 21}, 413, "limit of 20"),
        ({"texts": [SECRET] * 9, "explain": True}, 413, "8 to explain"),
        ({"texts": ["", SECRET * 100]}, 413, "texts.1 has 1,100"),
        ({"texts": [SECRET * 100_000]}, 413, "50,000 bytes"),
    ],
    ids=range(14),
)
def test_invalid_request_is_rejected_without_quoting_its_text(server_client, body, status, cause):
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    response = server_client.post("/predict", content=content, headers=JSON_HEADERS)
    assert response.status_code == status and cause in response.json()["detail"]
    assert SECRET not in response.text


def test_oversized_body_is_rejected_before_it_ends(server_client):
    chunk = b"ea60\r\n" + b" " * 60_000
    for header, partial_body in [
        (("Transfer-Encoding", "chunked"), chunk),
        (("Content-Length", 10**9), b""),
    ]:
        connection = HTTPConnection("127.0.0.1", server_client.base_url.port, timeout=120)
        connection.request("POST", "/predict", partial_body, JSON_HEADERS | dict([header]))
        assert connection.getresponse().status == 413
        connection.close()


def test_unknown_host_and_non_json_content_type_are_rejected(server_client):
    for path in ("/", "/health", "/metrics", "/openapi.json"):
        assert (
            server_client.get(path, headers={"Host": "localhost.other.test:8000"}).status_code
            == 400
        )
    for host in ("LocalHost:1", "[::1]", "[::1]:8000", "proxy.test"):
        assert server_client.get("/health", headers={"Host": host}).status_code == 200
    body = '\ufeff{"texts": []}'.encode()
    assert (
        server_client.post("/predict", content=body, headers=JSON_HEADERS).json()["predictions"]
        == []
    )
    form_response = server_client.post(
        "/predict", content=body, headers={"Content-Type": "text/plain"}
    )
    assert form_response.status_code == 415


def test_startup_errors_name_their_cause(cli, trained_run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert cli("serve", trained_run, "--port", listener.getsockname()[1]).refused("in use")
    assert cli("serve", trained_run / "none", "--port=0").refused("no model directory")
    assert cli("serve", trained_run, "--port=70000").refused("--port")
    assert cli("serve", trained_run, "--port=0", "--max_queue=0").refused("--max_queue")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert cli("serve", trained_run, "--port=0").refused("install serve")


class BlockingScorer:
    """Blocks until `release` is set, labels a text by its length parity, and raises on `SECRET`."""

    def __init__(self):
        self.release, self.batches = threading.Event(), []

    def compute_logits(self, texts, show_progress=False):
        self.batches.append(sorted(texts))
        assert self.release.wait(120)
        if SECRET in self.batches[-1]:
            raise ValueError(SECRET)
        odd = texts.str.len_chars().to_numpy() % 2
        return np.eye(2, dtype=np.float32)[odd], np.zeros(len(texts), bool)


def test_busy_server_batches_rejects_overflow_and_isolates_failures(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("maltu"), "handlers", [caplog.handler])
    scorer = BlockingScorer()
    with (
        run_server(Classifier(scorer, LabelSet(["even", "odd"]), 9), max_queue=3) as url,
        create_client(url) as client,
        ThreadPoolExecutor(4) as executor,
    ):

        def submit_request(text):
            return executor.submit(client.post, "/predict", json={"texts": [text]})

        def wait_for_queue_length(count):
            wait_until(lambda: client.get("/health").json()["queued"] == count)

        first_future = submit_request("first")
        wait_until(lambda: scorer.batches)
        disconnecting_client = HTTPConnection(url.removeprefix("http://"))
        disconnecting_client.request("POST", "/predict", '{"texts": ["left"]}', JSON_HEADERS)
        wait_for_queue_length(1)
        disconnecting_client.close()
        wait_for_queue_length(0)
        queued_futures = [submit_request(text) for text in ("a", SECRET, "bb")]
        wait_for_queue_length(3)
        overflow_response = client.post("/predict", json={"texts": ["one more"]})
        scorer.release.set()
        odd, failed, even = (future.result() for future in queued_futures)
    assert (overflow_response.status_code, overflow_response.headers["Retry-After"]) == (503, "1")
    assert scorer.batches[:2] == [["first"], ["a", "bb", SECRET]]
    labels = [
        response.json()["predictions"][0]["label"]
        for response in (first_future.result(), odd, even)
    ]
    assert labels == ["odd", "odd", "even"] and failed.status_code == 500
    assert all(f"status {status}" in caplog.text for status in (499, 500, 503))
    assert "in compute_logits" in caplog.text
    assert "ValueError" in caplog.text and SECRET not in caplog.text + failed.text


def test_incomplete_body_times_out(monkeypatch):
    monkeypatch.setattr(requests, "BODY_TIMEOUT_SECONDS", 0.05)
    with run_server(Classifier(BlockingScorer(), LabelSet(["even", "odd"]), 9)) as url:
        connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
        connection.request("POST", "/predict", "{", JSON_HEADERS | {"Content-Length": "9"})
        assert connection.getresponse().status == 408
