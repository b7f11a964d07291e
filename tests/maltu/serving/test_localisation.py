"""The language of an error response."""

import httpx

from maltu import Classifier
from tests.helpers.servers import run_server


def test_error_is_in_the_preferred_language(trained_run):
    is_korean_by_header = {
        "ko-KR,ko;q=0.9,en;q=0.8": True,
        "fr, en;q=0.5, KO;q=0.7": True,
        "en-US,ko;q=0.9": False,
        "ko;q=0": False,
        "kok": False,
        "ko;q=high": False,
        "": False,
    }
    with run_server(Classifier.load(trained_run)) as url, httpx.Client(trust_env=False) as client:
        for header, is_korean in is_korean_by_header.items():
            response = client.post(f"{url}/predict", json={}, headers={"Accept-Language": header})
            expected = "texts: 필수 필드입니다" if is_korean else "texts: Field required"
            assert response.json()["detail"].startswith(expected), header
