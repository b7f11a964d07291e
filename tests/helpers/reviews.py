"""Invented product reviews with known prevalences, and a TF-IDF model of their emotions."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from maltu.metrics.confusions import fit_soft_confusion
from maltu_train.estimators.base import LabelledTexts
from maltu_train.estimators.tfidf import TfidfEstimator

FIRST_DAY = date(2024, 1, 1)
DAY_COUNT = 84
STEP_DAY = FIRST_DAY + timedelta(DAY_COUNT // 2)
PHRASES_BY_LABEL = {
    "기쁨": ["마음에 쏙 들어요", "만족스럽고 행복해요", "최고예요 추천합니다"],
    "분노": ["짜증나고 화가 나요", "최악이라 열받네요", "어이없고 괘씸해요"],
    "중립": ["그럭저럭 보통입니다", "무난한 편이에요", "설명과 같습니다"],
}
TOPICS = ["배송", "포장", "색상", "가격", "크기", "소리", "버튼", "무게"]
CHARGING_FORMS = ["충전이", "충전도", "충전은", "충전할때", "충전만"]
FILLERS = ["어제", "오늘", "주말", "아침", "저녁", "결국", "일단", "역시", "솔직히", "새삼", "막상"]


def make_reviews(row_counts, rising_product=None, anger=(0.1, 0.4), seed=0):
    """Return reviews with the columns `text`, `label`, `제품` and `작성일`.

    `row_counts` maps each product to its number of rows. The first of `anger` is the prevalence of
    분노. From `STEP_DAY`, `rising_product` has the second, and 80% of its angry rows are on 충전.
    """
    generator = np.random.default_rng(seed)
    rows = []
    for product, row_count in row_counts.items():
        for _ in range(row_count):
            day = FIRST_DAY + timedelta(int(generator.integers(DAY_COUNT)))
            has_risen = product == rising_product and day >= STEP_DAY
            is_angry = generator.random() < anger[has_risen]
            label = "분노" if is_angry else str(generator.choice(["기쁨", "중립"]))
            is_on_charging = has_risen and is_angry and generator.random() < 0.8
            topic = generator.choice(CHARGING_FORMS if is_on_charging else TOPICS)
            words = [
                *generator.choice(FILLERS, 3),
                topic,
                generator.choice(PHRASES_BY_LABEL[label]),
            ]
            rows.append((" ".join(words), label, product, day))
    return pl.DataFrame(rows, ["text", "label", "제품", "작성일"], orient="row")


def save_review_model(model_directory):
    """Fit a TF-IDF model on reviews, save it with its confusion, and return `model_directory`."""
    rows = make_reviews({"": 900}, anger=(1 / 3, 1 / 3), seed=99)
    label_names = list(PHRASES_BY_LABEL)
    targets = np.array([label_names.index(label) for label in rows["label"]])
    estimator = TfidfEstimator()
    estimator.fit(LabelledTexts(rows["text"][:400], targets[:400], label_names))
    estimator.save(model_directory)
    held_out_texts = rows["text"][400:]
    probabilities = estimator.labels.to_probabilities(estimator.predict_logits(held_out_texts))
    fit_soft_confusion(targets[400:], probabilities, held_out_texts).save(model_directory)
    return model_directory
