"""The served pages, in Chromium."""

import json
import re
import subprocess
import threading

import pytest

from maltu import Classifier
from tests.helpers.browser import MARKUP, VIEWPORTS, needs_chromium
from tests.helpers.servers import run_failing_proxy, run_server, wait_until

pytestmark = [needs_chromium, pytest.mark.slow]


def submit_text(tab, text, expected_selector):
    replace_value(tab, "text", text)
    press_enter(tab)
    wait_until(lambda: tab.get_visible_texts(expected_selector))


def replace_value(tab, element_id, value):
    tab.evaluate_script(f"document.getElementById('{element_id}').select()")
    tab.send("Input.insertText", text=value)


def press_enter(tab):
    tab.send("Input.dispatchKeyEvent", type="keyDown", key="Enter")


def list_posted_bodies(tab):
    requests = [event["request"] for event in tab.get_events("Network.requestWillBeSent")]
    return [json.loads(request["postData"]) for request in requests if request["method"] == "POST"]


def block_explanations(classifier):
    """Make `classifier.explain` wait for the returned event."""
    release, explain = threading.Event(), classifier.explain
    classifier.explain = lambda *args, **kwargs: release.wait(60) and explain(*args, **kwargs)
    return release


def assert_readable(tab, name):
    for viewport in VIEWPORTS:
        tab.set_viewport(viewport)
        assert not tab.find_rendering_faults(f"{name}-{viewport}"), viewport


@pytest.fixture
def classifier(trained_run):
    model = Classifier.load(trained_run)
    model.label_set.names = [f'<i>"{name}"</i>' for name in model.labels]
    return model


def test_page_escapes_markup_and_fetches_only_its_own_assets(tab, classifier):
    expected = classifier.predict(MARKUP)[0]
    with run_server(classifier, "<u>모델</u>", max_characters=100) as url:
        tab.open(f"{url}/")
        submit_text(tab, MARKUP, expected_selector="#result")
        assert tab.get_visible_texts("#words span") == MARKUP.split()
        assert (
            tab.get_visible_texts("#label")
            == tab.get_visible_texts(".chosen th")
            == [expected.label]
        )
        assert tab.get_visible_texts("#confidence") == [f"{expected.confidence:.1%}"]
        assert sorted(tab.get_visible_texts("th")) == classifier.labels
        assert not tab.get_visible_texts("#unweighed, #others, #busy")
        assert tab.evaluate_script("document.title") == "Maltu: <u>모델</u>"
        assert tab.get_visible_texts("button") == ["Classify"]
        assert not tab.get_events("Log.entryAdded") + tab.get_events("Runtime.exceptionThrown")
        assert_readable(tab, "served")
        submit_text(tab, "가" * 101, expected_selector="#error")
        assert "over the limit of 100" in tab.get_visible_texts("#error")[
            0
        ] and not tab.get_visible_texts("#result, #busy")
        fetched_urls = {
            event["request"]["url"] for event in tab.get_events("Network.requestWillBeSent")
        }
        expected_urls = {f"{url}/{path}" for path in ("", "style.css", "try.js", "predict")}
        assert fetched_urls - {"data:,"} == expected_urls


def test_long_text_is_explained_whole_or_by_a_full_passage(tab, classifier):
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        submit_text(tab, "정말 무서워 " * 66, expected_selector="#result")
        assert len(tab.get_visible_texts("#words :is(.for, .against)")) == 132
        assert not tab.get_visible_texts("#unweighed")
        submit_text(tab, "정말 무서워 " * 195, expected_selector="#result")
        assert len(tab.get_visible_texts(".unweighed")) == 390 - 128
        assert tab.get_visible_texts("#unweighed") and not tab.get_visible_texts("#busy")
        assert_readable(tab, "served-long")


def test_typing_discards_pending_and_displayed_results(tab, classifier):
    release = block_explanations(classifier)
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        submit_text(tab, "정말 무서워", expected_selector="#busy")
        tab.send("Input.insertText", text=" 아니 좋아")
        release.set()
        wait_until(
            lambda: tab.get_visible_texts("#result") or tab.get_events("Network.loadingFailed")
        )
        assert not tab.get_visible_texts("#result, #busy, #error")
        press_enter(tab)
        wait_until(lambda: tab.get_visible_texts("#result"))
        assert tab.get_visible_texts("#words") == ["정말 무서워 아니 좋아"]
        tab.send("Input.insertText", text="!")
        assert not tab.get_visible_texts("#result")


def test_enter_during_hangul_composition_does_not_submit(tab, classifier):
    def compose(syllable):
        tab.send("Input.imeSetComposition", text=syllable, selectionStart=1, selectionEnd=1)

    release = block_explanations(classifier)
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        replace_value(tab, "text", "무서")
        for syllable in "ㅇ우워":
            compose(syllable)
        press_enter(tab)
        assert not tab.get_visible_texts("#busy")
        # On a phone, the button can be pressed before the keyboard commits the last syllable.
        tab.evaluate_script("document.querySelector('button').click()")
        tab.send("Input.insertText", text="워")
        assert tab.get_visible_texts("#busy")
        release.set()
        wait_until(lambda: tab.get_visible_texts("#result"))
        assert [body["texts"] for body in list_posted_bodies(tab)] == [["무서워"]]
        compose("ㅇ")
        assert not tab.get_visible_texts("#result")


def test_korean_browser_gets_korean_prompts_and_errors(tab, classifier):
    tab.set_language("ko-KR,en")
    with run_server(classifier, max_characters=10) as url:
        tab.open(f"{url}/")
        submit_text(tab, "무서워", expected_selector="#result")
        assert tab.get_visible_texts("button") == ["분류하기"]
        assert_readable(tab, "served-ko")
        for blank_text in ("   ", "\u200b"):
            submit_text(tab, blank_text, expected_selector="#prompt")
            assert tab.get_visible_texts("#prompt, #result") == ["먼저 문장을 입력하세요."]
        submit_text(tab, "가" * 11, expected_selector="#error")
        assert "한도(10자)" in tab.get_visible_texts("#cause")[0]
        tab.open(f"{url}/?lang=en")
        submit_text(tab, "가" * 11, expected_selector="#error")
        assert "over the limit of 10" in tab.get_visible_texts("#cause")[0]
        tab.open(f"{url}/")
    submit_text(tab, "무서워", expected_selector="#error")
    assert "서버에 연결할 수 없습니다" in tab.get_visible_texts("#cause")[0]
    assert_readable(tab, "served-stopped-ko")


def test_failing_proxy_gives_a_plain_cause(tab, classifier):
    cause_by_response = {
        b"HTTP/1.0 502 Bad Gateway\r\n\r\n<h1>Bad Gateway</h1>": "a proxy (HTTP 502)",
        b"HTTP/1.0 200 OK\r\n\r\n<h1>Sign in</h1>": "a proxy (HTTP 200)",
        b'HTTP/1.0 401 Unauthorized\r\n\r\n{"detail": [{}]}': "a proxy (HTTP 401)",
        b'HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{"predictions": [': "a proxy (HTTP 200)",
        b"": "cannot be reached",
    }
    with run_server(classifier) as url:
        for response, expected_cause in cause_by_response.items():
            with run_failing_proxy(url, response) as proxy_url:
                tab.open(f"{proxy_url}/")
                submit_text(tab, "무서워", expected_selector="#error")
                assert expected_cause in tab.get_visible_texts("#cause")[0]
                assert not tab.get_visible_texts("#result, #busy")


def test_request_times_out(tab, classifier):
    release = block_explanations(classifier)
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        tab.evaluate_script("AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 50)")
        submit_text(tab, "무서워", expected_selector="#error")
        release.set()
        assert "took too long" in tab.get_visible_texts("#cause")[0]


def test_multi_label_page_shows_each_confidence_and_applies_the_minimum(tab, classifier):
    classifier.label_set.thresholds = [0.001] * 6 + [0.999]
    confidences = classifier.predict("무서워")[0].confidences
    expected = [f"{label} {confidence:.1%}" for label, confidence in confidences.items()]
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        submit_text(tab, "무서워", expected_selector="#result")
        assert " ".join(tab.get_visible_texts("#label, #confidence")) == expected[0]
        assert tab.get_visible_texts("#rest span") == expected[1:]
        assert len(tab.get_visible_texts(".chosen")) == 6
        assert "its threshold" in tab.get_visible_texts("#result")[0]
        assert tab.get_visible_texts("#probabilities td:last-child") == ["0.1%"] * 6 + ["99.9%"]
        assert_readable(tab, "served-several")
        replace_value(tab, "min_confidence", str(sum(list(confidences.values())[1:3]) / 2))
        submit_text(tab, "무서워", expected_selector="#result")
        assert tab.get_visible_texts("#rest span") == expected[1:2]
        replace_value(tab, "min_confidence", "50")
        submit_text(tab, "무서워", expected_selector="#error")
        assert "from 0 to 1" in tab.get_visible_texts("#cause")[0]


def test_long_label_names_fit_a_phone_beside_their_thresholds(tab, classifier):
    classifier.label_set.names = [f"역겨움/징그러{syllable}" for syllable in "가나다라마바사"]
    classifier.label_set.thresholds = [0.001] * 7
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        submit_text(tab, "무서워", expected_selector="#result")
        assert_readable(tab, "served-long-labels")


def test_model_with_contexts_gets_a_context_field(tab, classifier):
    classifier.context_column, classifier.takes_contexts = "<b>제목</b>", True
    with run_server(classifier) as url:
        tab.open(f"{url}/")
        replace_value(tab, "context", "밤길")
        submit_text(tab, "무서워", expected_selector="#result")
        assert [body["contexts"] for body in list_posted_bodies(tab)] == [["밤길"]]
        assert_readable(tab, "served-context")


def test_docs_page_has_no_english_description_in_a_korean_browser(tab, classifier):
    tab.set_language("ko")
    with run_server(classifier) as url:
        tab.open(f"{url}/docs")
        descriptions = [text for text in tab.get_visible_texts("td, p") if ". " in text]
        assert len(descriptions) > 30
        assert not [text for text in descriptions if not re.search("[가-힣]", text)]
        assert_readable(tab, "docs-ko")


def test_curl_command_on_docs_page_succeeds(tab, classifier):
    with run_server(classifier, "<u>모델</u>") as url:
        tab.open(f"{url}/docs")
        command = tab.get_visible_texts("pre")[0]
        assert command.startswith(f"curl {url}/predict ")
        response = subprocess.run(
            f"{command} --noproxy '*'", shell=True, capture_output=True, check=True
        )
        assert len(json.loads(response.stdout)["predictions"]) == 2
        assert_readable(tab, "docs")
