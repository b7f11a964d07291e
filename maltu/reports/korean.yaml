# The Korean for each English format string that `translate_text` receives. Both must have the same fields.
# No particle follows a field, since its form would depend on the word before it.

# Headings and single words
"(blank)": "(빈칸)"
95% interval: 95% 구간
accuracy: 정확도
adaptation: 적응 학습
against: 비교 대상
all labels right: 모든 레이블 일치율
better: 더 좋음
runs finished: 끝난 실행
coverage: 적용 범위
difference: 차이
F1: F1
F1's 95% interval: F1의 95% 구간
gain in macro-F1: macro-F1 향상
given: 주어진 레이블
group: 그룹
helped: 도움이 됨
hurt: 해가 됨
ideal: 이상적인 선
kept: 사용
label: 레이블
labelled rows: 레이블이 있는 행
made from: 구성
matched: 분량 맞춤
member: 구성 모델
min_confidence: min_confidence
MLM loss: MLM 손실
model: 모델
new: 새 모델
"no": 아니요
old: 이전 모델
one seed: 시드 하나
passes: 반복
period: 기간
precision: 정밀도
predicted: 예측
probability: 확률
recall: 재현율
removed from the source: 원본에서 뺀 것
row: 행
rows: 행 수
score: 점수
seconds: 초
seeds: 시드
share: 비율
share right: 맞힌 비율
stage: 단계
step: 스텝
steps: 스텝 수
test F1: 테스트 F1
text: 글
context: 맥락
texts: 글 수
TF-IDF's F1: TF-IDF의 F1
the model: 이 모델
the old model: 이전 모델
tokens: 토큰 수
too few rows to tell: 행이 너무 적어 판단할 수 없음
validation F1: 검증 F1
validation macro-F1: 검증 macro-F1
verdict: 판정
weight: 가중치
within noise: 오차 범위 안
worse: 더 나쁨
"yes": 예
"{low} to {high}": "{low} ~ {high}"
"{verdict}, with macro-F1 {value:+.3f} (95% interval {interval})": "{verdict}, macro-F1 차이 {value:+.3f} (95% 구간 {interval})"
"F1 of {label}": "{label}의 F1"

# The overview of a report
Classifier report: 분류 모델 보고서
Adaptation report: 적응 학습 보고서
How good is it?: 얼마나 잘 맞히나요?
Against what?: 무엇과 비교했나요?
What does it confuse?: 무엇을 헷갈리나요?
Which rows may be mislabelled?: 레이블이 틀렸을 만한 행은?
What should I do next?: 다음에 무엇을 하면 좋을까요?
What did it learn?: 무엇을 배웠나요?
Does it help?: 도움이 되나요?
"It gives the right label to {accuracy:.0%} of {rows:,} unseen rows.": "처음 보는 {rows:,}행 가운데 {accuracy:.0%}에 맞는 레이블을 붙입니다."
? "On {rows:,} unseen rows, it finds {macro_recall:.0%} of a label's rows on average, and is right {macro_precision:.0%} of the times that it gives the label."
: "처음 보는 {rows:,}행에서 레이블마다 평균 {macro_recall:.0%}의 행을 찾아내고, 붙인 레이블은 평균 {macro_precision:.0%}가 맞습니다."
These are too few to tell how good the model is.: 성능을 판단하기에는 행이 너무 적습니다.
? Macro-F1 runs from 0 to 1. It scores each label by how few of its rows are missed and how few others are taken for it, and counts a rare label as much as a common one.
: macro-F1은 0에서 1 사이의 점수입니다. 레이블마다 놓친 행과 잘못 붙인 행이 적을수록 높고, 드문 레이블도 흔한 레이블과 똑같이 반영합니다.
Ranges in brackets are 95% intervals.: 괄호 안의 범위는 95% 구간입니다.
"Against {model}: {verdict}.": "{model} 대비: {verdict}."
? "TF-IDF, which only counts letters and takes seconds, scores {score:.3f}. This model: {verdict}."
: "글자만 세어 몇 초면 학습하는 TF-IDF의 점수는 {score:.3f}입니다. 이 모델: {verdict}."
? "Always answering {label} would be right on {share:.0%}, and score {score:.3f}."
: "늘 {label} 하나로만 답하면 정확도는 {share:.0%}, 점수는 {score:.3f}입니다."
"Giving every label to every text would score {score:.3f}.": "모든 글에 모든 레이블을 붙이면 점수는 {score:.3f}입니다."
"{given} is taken for {predicted} in {count:,} of its {rows:,} rows.": "{given} {rows:,}행 가운데 {count:,}행을 {predicted} 레이블로 잘못 봅니다."
It takes no label for another on these rows.: 이 행들에서는 헷갈린 레이블이 없습니다.
"“{text}” is labelled {given}, but looks like {predicted} ({probability:.0%}).": "“{text}”의 레이블은 {given}, 모델의 판단은 {predicted}({probability:.0%})입니다."
"“{text}” is labelled {given}, but does not look it ({probability:.0%}).": "“{text}”에 붙은 {given} 레이블은 맞지 않아 보입니다({probability:.0%})."
"“{text}” is not labelled {predicted}, but looks it ({probability:.0%}).": "“{text}”에는 {predicted} 레이블이 빠진 듯합니다({probability:.0%})."
These are test rows. The command maltu review FILE checks every row.: 테스트 행에서 찾은 것입니다. maltu review FILE 명령은 모든 행을 살핍니다.
The model agrees with the label of every test row.: 모든 테스트 행에서 모델의 판단이 레이블과 같습니다.
A collapsed model cannot tell.: 붕괴한 모델로는 알 수 없습니다.
? "The model has collapsed: it answers {answer} for {count:,} of {rows:,} held-out rows, whatever their labels."
: "모델이 붕괴했습니다. 학습에 쓰지 않은 {rows:,}행 가운데 {count:,}행에 레이블과 상관없이 같은 답({answer})을 냅니다."
? "The model of fold {fold} has collapsed: it answers {answer} for {count:,} of {rows:,} held-out rows, whatever their labels."
: "{fold}번 폴드의 모델이 붕괴했습니다. 학습에 쓰지 않은 {rows:,}행 가운데 {count:,}행에 레이블과 상관없이 같은 답({answer})을 냅니다."
no label: 레이블 없음
? If these texts are like its training data, train it again with a lower --model.learning_rate. Otherwise, train it on texts like these.
: 이 글들이 학습 데이터와 비슷하다면 --model.learning_rate를 낮춰 다시 학습하세요. 그렇지 않다면 이런 글로 학습하세요.
? Check that --text_column and --label_column select the right columns, and label more rows of the other labels.
: --text_column과 --label_column이 맞는 열을 가리키는지 확인하고, 다른 레이블의 행을 더 마련하세요.
? Train again with a lower --{flag} or, if the training loss was still falling, a higher --trainer.max_epochs.
: --{flag} 값을 낮춰 다시 학습하세요. 학습 손실이 계속 줄고 있었다면 --trainer.max_epochs를 늘리세요.
? "The intervals resample whole groups, of which there are {groups:,}."
: "구간은 그룹 {groups:,}개를 그룹 단위로 재표집해 구했습니다."
? "The intervals resample whole groups, and {groups:,} are too few to tell how good the model is on other groups."
: "구간은 그룹 단위로 재표집해 구했으며, 그룹이 {groups:,}개뿐이라 다른 그룹에서의 성능은 판단할 수 없습니다."
The encoder practised filling in hidden words of your text.: 인코더가 글에서 가려진 단어를 맞히는 연습을 했습니다.
This is its loss on unseen text, before and after. Lower is better.: 처음 보는 글에서 잰 학습 전후의 손실입니다. 낮을수록 좋습니다.
That is not known yet. A lower loss does not always give a better classifier.: 아직 알 수 없습니다. 손실이 낮아져도 분류 모델이 늘 좋아지는 것은 아닙니다.
? Fine-tune it by giving this run's directory to finetune.yaml as --model.encoder, and compare that with the plain encoder. The command maltu study does so over several seeds.
: 이 실행 폴더를 finetune.yaml의 --model.encoder로 주어 미세 조정한 뒤, 원래 인코더와 비교해 보세요. maltu study 명령은 여러 시드로 이 비교를 합니다.

# Recommendations
"The score is sure only to within {half_width:.2f}.": "점수의 오차가 ±{half_width:.2f}에 이릅니다."
More labelled rows would narrow that.: 레이블이 있는 행을 늘리면 오차가 줄어듭니다.
"To score every row, add {flag} 5.": "모든 행을 평가에 쓰려면 {flag} 5 옵션을 주세요."
It is not clearly better than TF-IDF, so try the command maltu auto.: TF-IDF보다 뚜렷이 낫지 않으니 maltu auto 명령을 써 보세요.
"Each doubling of the labelled rows has added {value:+.3f} so far": "지금까지 레이블이 있는 행이 두 배가 될 때마다 점수가 {value:+.3f}만큼 달라졌습니다"
"For TF-IDF, each doubling of the labelled rows has added {value:+.3f}": "TF-IDF는 레이블이 있는 행이 두 배가 될 때마다 점수가 {value:+.3f}만큼 달라졌습니다"
? "{given} and {predicted} are taken for each other in {share:.0%} of their rows. If you need not tell them apart, merge them with a label map."
: "{given}, {predicted} 두 레이블은 {share:.0%}의 행에서 서로 뒤바뀝니다. 구별할 필요가 없다면 레이블 맵으로 합치세요."
? "With --min_confidence {min_confidence:g}, it labels {coverage:.0%} of the rows, and its likeliest label is right on {accuracy:.0%} of those."
: "--min_confidence {min_confidence:g} 옵션을 주면 행의 {coverage:.0%}에 레이블을 붙이고, 그중 {accuracy:.0%}에서 가장 유력한 레이블이 맞습니다."
The command maltu summarise gives each label's share of new texts.: maltu summarise 명령으로 새 글에서 레이블별 비율을 구할 수 있습니다.

# The rest of a report
What the saved model is: 저장된 모델의 구성
The run in detail: 실행 세부 내용
Test scores by label: 레이블별 테스트 점수
? Precision is how often the model is right when it gives a label, and recall is how many of the label's rows it finds. F1 joins the two, and the bar shows it.
: 정밀도는 모델이 붙인 레이블이 맞는 비율이고, 재현율은 그 레이블의 행을 찾아낸 비율입니다. F1은 둘을 합친 점수이며 막대로도 나타냈습니다.
Each stage alone, in macro-F1: 단계별 단독 macro-F1
Against the old model: 이전 모델과 비교
Rows whose given label is most likely wrong: 레이블이 틀렸을 가능성이 가장 큰 행
Confusion matrix: 혼동 행렬
Rows are given labels and columns are predictions. The shade is the share of the row.: 행은 주어진 레이블, 열은 예측입니다. 색이 진할수록 그 행에서 차지하는 비율이 큽니다.
Most confused pairs: 가장 많이 헷갈린 쌍
"{given} taken for {predicted}: {count:,} rows": "{given} → {predicted}: {count:,}행"
How far to trust the probabilities: 확률을 얼마나 믿을 수 있나
? A probability can be trusted where the model's line lies on the ideal one. Coverage is the share of rows that keep a label under --min_confidence, and accuracy is how often the likeliest label of those rows is right.
: 모델의 선이 이상적인 선과 겹치는 곳에서는 확률을 믿을 수 있습니다. 적용 범위는 --min_confidence를 주어도 레이블이 남는 행의 비율이고, 정확도는 그 행들에서 가장 유력한 레이블이 맞는 비율입니다.
Reliability curve: 신뢰도 곡선
Accuracy against coverage: 적용 범위에 따른 정확도
Curves: 곡선
Learning curve: 학습 곡선
TF-IDF's learning curve: TF-IDF의 학습 곡선
labelled rows (log scale): 레이블이 있는 행 (로그 눈금)
Training loss: 학습 손실
Validation loss: 검증 손실
Validation macro-F1: 검증 macro-F1
? "{model}: {steps:,} steps on {rows:,} rows in {train_seconds:,.0f} s ({tokens_per_second:,} tokens a second, {device}, {precision})."
: "{model}: {rows:,}행으로 {steps:,}스텝을 {train_seconds:,.0f}초 동안 학습했습니다(초당 {tokens_per_second:,}토큰, {device}, {precision})."
"This model is based only on {basis}.": "이 모델의 근거는 다음뿐입니다: {basis}."
Its probabilities are not calibrated.: 확률은 보정되지 않았습니다.
Its probabilities are not calibrated, and its score is unknown until some rows are labelled.: 확률은 보정되지 않았고, 몇 행에 레이블을 붙이기 전에는 점수를 알 수 없습니다.
? "The run's to_label.xlsx has texts in a random order, each with a suggestion. Fill in its label column from the top, for {rows} rows or better 200, and give that file to the command maltu auto. A row with an empty label counts as unlabelled. This model gives every text one of its labels, so choose 기타 (other) for a text that fits none."
: "실행 폴더의 to_label.xlsx에 글과 추천 레이블이 무작위 순서로 들어 있습니다. 위에서부터 적어도 {rows}행, 되도록 200행의 label 열을 채운 뒤, 그 파일로 maltu auto 명령을 실행하세요. label이 빈 행은 레이블이 없는 것으로 봅니다. 이 모델은 모든 글에 레이블을 하나씩 붙이므로, 어느 레이블에도 맞지 않는 글에는 기타를 고르세요."
? "Held-out MLM loss: {loss_before:.3f} before, {loss_trained:.3f} after ({masked_tokens:,} masked tokens, softmax over {size:,})."
: "검증용 글의 MLM 손실: 학습 전 {loss_before:.3f}, 학습 후 {loss_trained:.3f} (가린 토큰 {masked_tokens:,}개, 소프트맥스 크기 {size:,})."
? "The saved encoder keeps {share:.0%} of the original weights, to limit forgetting; its loss is {loss:.3f}."
: "저장된 인코더는 원래 알던 것을 지키려고 원래 가중치를 {share:.0%} 섞었으며, 손실은 {loss:.3f}입니다."
Validation: 검증
"Kept step {step:,}, the best on validation": "검증 점수가 가장 높은 {step:,}스텝을 사용"
"{prefix}: macro-F1 {score} on {rows:,} rows.": "{prefix}: {rows:,}행에서 macro-F1 {score}."
"Over {folds} folds, by models that had not seen the rows they scored: {scores}.": "{folds}겹 교차 검증(평가할 행을 보지 않은 모델로 평가): {scores}."
"Test: {scores}.": "테스트: {scores}."
? "No rows were held out for a test. The validation rows were used to select and calibrate the model, so its score on them is optimistic."
: "테스트용으로 떼어 둔 행이 없습니다. 검증 행은 모델을 고르고 보정하는 데 쓰였으므로 그 점수는 실제보다 높게 나옵니다."
"The {members} folds' models are in the run's ensemble directory, as one model.": "폴드 {members}개의 모델을 하나로 묶어 실행 폴더의 ensemble에 저장했습니다."
"No row is held out from all of them, so its own score is unknown.": "그 모델들이 모두 보지 않은 행이 없으므로 앙상블 자체의 점수는 알 수 없습니다."
"{count} distinct test texts are too few to tell how good the model is.": "서로 다른 테스트 글이 {count}개뿐이라 성능을 판단할 수 없습니다."
? "Expected calibration error on them: {calibration_error:.3f} ({calibration_bins} bins of equal width)."
: "기대 보정 오차: {calibration_error:.3f} (같은 폭의 구간 {calibration_bins}개)."
"TF-IDF on the same split: {scores}.": "같은 분할에서 TF-IDF: {scores}."
"TF-IDF on the same folds: {scores}.": "같은 교차 검증에서 TF-IDF: {scores}."
"The trained model against TF-IDF: {verdict}.": "TF-IDF 대비 학습한 모델: {verdict}."
"macro-F1 {macro_f1}, {name} {accuracy} on {rows:,} rows": "{rows:,}행에서 macro-F1 {macro_f1}, {name} {accuracy}"
? "A faster student ({model}) was distilled from it on {texts:,} texts, and is in the run's student directory."
: "글 {texts:,}개에 대한 이 모델의 답으로 학습한 더 빠른 학생 모델({model})이 실행 폴더의 student에 있습니다."
It has no test rows, so its cost in score is unknown.: 테스트 행이 없어 점수가 얼마나 떨어지는지는 알 수 없습니다.
"Skipped {count:,}: {reason}.": "{count:,}개를 건너뛰었습니다: {reason}."
"{count:,} texts are over the length limit, so only their start was read.": "글 {count:,}개는 길이 제한을 넘어 앞부분만 읽었습니다."
"The tokenizer does not know {rate:.1%} of the training tokens.": "토크나이저가 학습 토큰의 {rate:.1%}를 알지 못합니다."

# Cross-validation, multi-label errors and row numbers
"Twice as many may add about as much again.": "두 배로 늘리면 그만큼 더 오를 수 있습니다."
"That is within noise, so the gain from more is uncertain.": "오차 범위 안이어서, 더 늘렸을 때의 효과는 불확실합니다."
"Label more texts of {label}, and check those that you have.": "{label} 레이블의 글을 더 모으고, 이미 붙인 것도 확인하세요."
"The weakest label is {label}, with F1 {f1:.2f}.": "가장 약한 레이블은 {label}(F1 {f1:.2f})입니다."
? "Of the labels with {rows} rows or more, the weakest is {label}, with F1 {f1:.2f}."
: "{rows}행 이상인 레이블 가운데 가장 약한 것은 {label}(F1 {f1:.2f})입니다."
"This is a {folds}-fold cross-validation.": "{folds}겹 교차 검증 결과입니다."
"The test rows are fewer, so go by the folds.": "테스트 행이 더 적으므로 교차 검증을 기준으로 보세요."
? "The stage {name} won: it has {weight:.0%} of the weight in an ensemble of {count}."
: "1위는 {name} 단계로, 모델 {count}개의 앙상블에서 가중치 {weight:.0%}를 차지합니다."
"The stage {name} won, and is the whole model.": "1위는 {name} 단계이며, 이것만으로 모델을 구성했습니다."
? "The model is a cascade, whose stages answer these shares of the rows: {stages}."
: "이 모델은 캐스케이드이며, 단계별로 답하는 행의 비율은 다음과 같습니다: {stages}."
"With every member on every row: {scores}.": "모든 행에 모든 모델을 실행하면: {scores}."
"It is an ensemble: a weighted sum of the answers of these members.": "아래 모델들의 답을 가중 합산한 앙상블 모델입니다."
? "A member helped if the ensemble is better with it than without it, on the test rows."
: "테스트 행에서 그 모델을 뺐을 때보다 넣었을 때 점수가 높으면 도움이 된 것입니다."
"Each stage alone, on the held-out rows that chose the ensemble": "단계별 단독 점수(앙상블을 고를 때 평가한 행 기준)"
"Cross-validated scores by label": "레이블별 교차 검증 점수"
? "These are the held-out texts on which the model was surest, with its probability for the wrong label."
: "학습에 쓰지 않은 글 가운데 모델이 가장 확신한 것과, 틀린 레이블에 준 확률입니다."
"It gives a text {predicted:.1f} labels on average, against a true {true:.1f}.": "글 하나에 평균 {predicted:.1f}개의 레이블을 붙입니다. 실제로는 {true:.1f}개입니다."
"Most over-predicted: {labels}.": "가장 과하게 붙이는 레이블: {labels}."
"{label} ({predicted_count:,} rows against a true {true_count:,})": "{label}(예측 {predicted_count:,}행, 실제 {true_count:,}행)"
"Most missed: {labels}.": "가장 많이 놓치는 레이블: {labels}."
"{label} ({count:,} of its {true_count:,} rows)": "{label}({true_count:,}행 중 {count:,}행)"
"Most over-predicted and most missed labels": "가장 과하게 붙이거나 많이 놓치는 레이블"
? "These are the held-out texts on which the model was furthest off, with its probability for the label."
: "학습에 쓰지 않은 글 가운데 모델이 가장 크게 틀린 것과, 그 레이블에 준 확률입니다."
"{label}, wrongly given: {count:,} rows": "{label}, 잘못 붙임: {count:,}행"
"{label}, missed: {count:,} rows": "{label}, 놓침: {count:,}행"
"not {label}": "{label} 아님"
"file": "파일"
"Row {sheet_row}: ": "{sheet_row}행: "
"{file}, row {sheet_row}: ": "{file} {sheet_row}행: "
"The command maltu review FILE writes a suggestion beside every row.": "maltu review FILE 명령은 모든 행 옆에 추천 레이블을 적어 줍니다."
? "The run's to_label.xlsx starts with {count:,} rows that have no label yet. Fill in its label column from the top, and give that file to the command maltu auto."
: "실행 폴더의 to_label.xlsx 맨 위에 아직 레이블이 없는 {count:,}행이 있습니다. 위에서부터 label 열을 채운 뒤, 그 파일로 maltu auto 명령을 실행하세요."

# Notes on the data and the run
"train": "학습"
"validation": "검증"
"test": "테스트"
" and ": " 및 "
"These labels have no new rows, so they are kept but may be forgotten: {labels}.": "다음 레이블은 새 행이 없어, 유지되지만 모델이 잊을 수 있습니다: {labels}."
"{flag} removes any of them.": "{flag} 옵션으로 뺄 수 있습니다."
? "This run uses the bundled sample, which is model-written and model-labelled: its scores are no benchmark."
: "이 실행은 모델이 쓰고 모델이 레이블을 붙인 내장 예제를 사용하므로, 점수를 벤치마크로 삼을 수 없습니다."
"Give your own data with {flag}.": "{flag} 옵션으로 직접 준비한 데이터를 주세요."
"{count:,} validation rows are also in the test split.": "검증 행 {count:,}개가 테스트 분할에도 있습니다."
? "There are no labels in {source}, so it is not used as the {split} split. To label such a file, use `maltu classify MODEL --input FILE --output PREDICTIONS`; `--columns id,predicted:label` writes a submission."
: "{source}에 레이블이 없어 {split} 분할로 쓰지 않았습니다. 이런 파일에 레이블을 붙이려면 `maltu classify MODEL --input FILE --output PREDICTIONS` 명령을 쓰세요. 제출 파일은 `--columns id,predicted:label`로 만듭니다."
"The {split} split is the data set's own: {source}.": "{split} 분할은 데이터셋에 정해진 것을 썼습니다: {source}."
"the {split} files of {source}": "{source}의 {split} 파일"
"No file is named for training, so the {split} files are used for it.": "학습용 이름의 파일이 없어 {split} 파일로 학습했습니다."
"Texts keep their split from {run}; {count:,} rows are new.": "{run}의 분할을 그대로 유지했으며, 새 행은 {count:,}개입니다."
"Only the column {column} is read as the text, so the model does not see {others}.": "{column} 열만 글로 읽으므로 모델은 {others} 열을 보지 못합니다."
"To use several, join them in one column and choose it with {flag}.": "여러 열을 쓰려면 한 열로 합친 뒤 {flag} 옵션으로 지정하세요."
"A transformers classifier that was trained on these two columns needs {flag} {column}.": "이 두 열로 학습한 transformers 분류기에는 {flag} {column} 옵션이 필요합니다."
"To train with a second column as the context of each text, give {flag} {column}.": "다른 열을 글의 맥락으로 함께 학습하려면 {flag} {column} 옵션을 주세요."
"The unlabelled texts have no contexts in a column {column}, so they are used as plain texts.": "레이블 없는 글에는 {column} 열의 맥락이 없어 맥락 없는 글로 사용했습니다."
"It was also trained on {count:,} texts that the teacher labelled.": "교사 모델이 레이블을 붙인 글 {count:,}개로도 학습했습니다."
"{model} was trained on most validation rows, so trust only the test score.": "{model} 모델은 검증 행 대부분을 이미 학습했으므로 테스트 점수만 믿으세요."
? "The {split} split is capped at {count:,} rows, so as the data grows some of its texts will move to training."
: "{split} 분할은 최대 {count:,}행이므로, 데이터가 늘면 일부 글이 학습 분할로 옮겨집니다."
"No text fell in the {split} split, so the nearest one was put there.": "{split} 분할에 배정된 글이 없어 가장 가까운 글 하나를 넣었습니다."
"Too rare to split, so kept in training: {labels}.": "너무 드물어 나누지 않고 학습에만 쓴 레이블: {labels}."
"No text of {labels} fell in training, so one was moved there.": "{labels} 레이블의 글이 학습 분할에 없어 하나를 옮겼습니다."
? "{model} has no full record of its training text, so Maltu cannot tell whether it was trained on any of the rows that are scored."
: "{model} 모델에는 학습한 글의 전체 기록이 없어, 평가한 행을 학습했는지 알 수 없습니다."
? "The training texts of {model} are known only from a Bloom filter, which by chance also matches {rate:.0%} of other texts. All matches are skipped."
: "{model} 모델이 학습한 글은 블룸 필터로만 알 수 있고, 이 필터는 다른 글의 {rate:.0%}와도 우연히 일치합니다. 일치한 행은 모두 건너뛰었습니다."
"--keep_overlap scored {count:,} rows that {model} may have been trained on.": "--keep_overlap 옵션에 따라 {model} 모델이 학습했을 수 있는 {count:,}행도 평가했습니다."
"--keep_overlap scored {count:,} rows that {model} was trained on.": "--keep_overlap 옵션에 따라 {model} 모델이 학습한 {count:,}행도 평가했습니다."
"{note} --keep_overlap scores every row.": "{note} --keep_overlap 옵션을 주면 모든 행을 평가합니다."
"{module} is not installed; install it with: {command}": "{module} 패키지가 없습니다. 설치 명령: {command}"
"The labels of {name} were not used: {cause}.": "{name}의 레이블은 쓰지 않았습니다: {cause}."
"The labels of {name} were used only through a shipped head: {cause}.": "{name}의 레이블은 내장 헤드로만 썼습니다: {cause}."
"The shipped head of {name} was not used: {count:,} of {total:,} input texts overlap it.": "{name}의 내장 헤드는 쓰지 않았습니다: 입력한 글 {total:,}개 가운데 {count:,}개가 겹칩니다."
"{count:,} of {total:,} input texts overlap it (limit {limit:.0%})": "입력한 글 {total:,}개 가운데 {count:,}개가 겹칩니다(한도 {limit:.0%})"
"The stage {name} was not tried: {cause}.": "{name} 단계는 시도하지 않았습니다: {cause}."
"The stage {name} was not tried, since {cause}": "{name} 단계는 시도하지 않았습니다. {cause}"
"The stage {name} failed: {cause}.": "{name} 단계가 실패했습니다: {cause}."
"Fold {number}: {note}": "{number}번 폴드: {note}"
"No other stage added to TF-IDF on held-out rows, so it is the model.": "학습에 쓰지 않은 행에서 TF-IDF에 보탬이 된 단계가 없어, TF-IDF가 최종 모델입니다."
"No row is labelled {labels}, so it is predicted from its name alone.": "{labels} 레이블이 붙은 행이 없어 이름만으로 예측합니다."
"The budget of {budget} rows is run as all {count:,}.": "{budget}행 조건은 전체 {count:,}행으로 실행했습니다."
"cannot fetch {url} ({cause}); {remedy}": "{url} 파일을 받지 못했습니다({cause}). {remedy}"
"check MALTU_MIRROR, and fill it with `maltu corpus fetch --output_dir`": "MALTU_MIRROR를 확인하고 `maltu corpus fetch --output_dir` 명령으로 채우세요"
"check the connection, or set MALTU_MIRROR to a mirror's URL or directory": "연결을 확인하거나 MALTU_MIRROR에 미러의 URL이나 폴더를 지정하세요"
"No labelling sheet was written: {cause}.": "레이블링 시트를 만들지 못했습니다: {cause}."
"Label {rows} rows or better 200, and run the command maltu auto on them.": "적어도 {rows}행, 되도록 200행에 레이블을 붙여 maltu auto 명령을 실행하세요."

# Reasons for skipping rows
"{split} row that {detail} was trained on": "{detail} 모델이 학습한 {split} 행"
"{split} row that {detail} may have been trained on": "{detail} 모델이 학습했을 수 있는 {split} 행"
"{split} row that an earlier run trained on": "이전 실행에서 학습한 {split} 행"
"{split} row that is nearly a training row": "학습 행과 거의 같은 {split} 행"
"{split} row of a training group": "학습 그룹에 속한 {split} 행"
"training row also in the {overlapping_split} split": "{overlapping_split} 분할에도 있는 학습 행"
"training row of a group in the {overlapping_split} split": "{overlapping_split} 분할의 그룹에 속한 학습 행"
"training row that is nearly a row of the fold": "폴드의 행과 거의 같은 학습 행"
"unlabelled text also in the {overlapping_split} split": "{overlapping_split} 분할에도 있는 레이블 없는 글"
"{overlapping_split} text": "{overlapping_split} 분할의 글"
"text in an excluded file": "제외할 파일에 있는 글"
"repeated text": "중복된 글"
"heading": "제목 줄"
"row of a dropped label": "제외한 레이블의 행"
"empty text": "빈 글"
"repeated header": "반복된 머리글"
"no annotation": "레이블링 기록 없음"
"placeholder {text!r}": "본문 대신 들어간 문구 {text!r}"
"row that {model} was trained on": "{model} 모델이 학습한 행"
"{reason} or that matches its filter by chance": "{reason} 또는 필터와 우연히 일치한 행"
"in the folds, {reason}": "교차 검증에서 {reason}"

# Descriptions of models
"public labels to start from": "출발점으로 쓰는 공개 레이블"
"character n-grams": "글자 n-그램"
"character n-grams and logistic regression": "글자 n-그램과 로지스틱 회귀"
"{encoder}, frozen layers {first} to {last}": "{encoder}, 고정한 {first}~{last}층"
"{model}, started from {corpora}": "{model}, {corpora}에서 출발"
"Bi-LSTM+CNN on FastText": "FastText 기반 Bi-LSTM+CNN"
"{model}, adapted for {steps:,} steps": "{model}, {steps:,}스텝 적응 학습"
"{model} of {count:,} unlabelled texts": "{model} (레이블 없는 글 {count:,}개 사용)"
"the labels' names": "레이블 이름"
"the labels of {name}": "{name}의 레이블"
"{count} labelled rows": "레이블이 있는 {count}행"

# Prevalence (summarise)
Shares of {rows:,} texts: 글 {rows:,}개의 레이블 비율
Rise: 상승
Highest group: 가장 높은 그룹
High group: 높은 그룹
'{label} is {after:.0%}, against {before:.0%} in the others.': '{label} 비율이 {after:.0%}입니다. 나머지 그룹은 {before:.0%}입니다.'
'{label} was {before:.0%} before {period}, and has been {after:.0%} since.': '{label} 비율이 {period} 전에는 {before:.0%}, 그 뒤로는 {after:.0%}입니다.'
This is beyond noise (adjusted p {p_value}).: 오차 범위를 넘는 차이입니다(보정한 p {p_value}).
This may be chance (adjusted p {p_value}).: 우연일 수 있습니다(보정한 p {p_value}).
There are too few rows to tell it from chance.: 행이 너무 적어 우연인지 판단할 수 없습니다.
'Words in its {label} texts: {terms}': '{label} 글에 두드러진 말: {terms}'
No word sets these texts apart.: 이 글들에만 두드러진 말은 없습니다.
? A p-value is adjusted for all the groups, labels and dates that were tried. The model errs alike in all of them, so a difference can be clear even where two ranges overlap.
: p값은 살펴본 모든 그룹, 레이블, 날짜를 감안해 보정했습니다. 모델은 어디서나 비슷하게 틀리므로, 두 범위가 겹쳐도 차이는 뚜렷할 수 있습니다.
Other differences beyond noise: 오차 범위를 넘는 그 밖의 차이
'Weaker ones: {count:,}. A workbook or --json has them.': 더 약한 차이 {count:,}개는 엑셀 파일이나 --json으로 볼 수 있습니다.
'All rows: {count:,}': 전체 {count:,}행
'Rows to label: {path}. Fill in true_label, and pass the file as --labelled.': '레이블을 붙일 행: {path}. true_label 열을 채워 --labelled로 주세요.'
'{label} is {after:.0%}, and differs by less than a point.': '{label} 비율은 {after:.0%}이고, 차이는 1%p 미만입니다.'
There are no rows to summarise.: 요약할 행이 없습니다.
? They assume that your texts read like the training texts of the same label and length; --labelled FILE needs no such assumption.
: 레이블과 길이가 같으면 학습한 글과 비슷하다고 가정한 값입니다. --labelled FILE을 주면 이 가정이 필요 없습니다.
? The model was not trained on your texts, so the shares are its mean probabilities, with no correction. Ranges are approximate 95% intervals, which allow for its bias on other kinds of text.
: 이 글들로 학습한 모델이 아니므로, 비율은 보정하지 않은 평균 확률입니다. 범위는 다른 종류의 글에서 생기는 치우침까지 감안한 대략적인 95% 구간입니다.
This model's record of its mistakes has no text lengths, so the corrected shares may be biased, and have no interval.: 이 모델의 실수 기록에는 글의 길이가 없어, 보정한 비율이 치우쳐 있을 수 있고 구간은 없습니다.
Train it again, or use --sample FILE and --labelled FILE.: 다시 학습하거나 --sample FILE과 --labelled FILE을 쓰세요.
? Too little is known of this model's mistakes, so the shares are plain counts of its answers. They may be far off, and have no interval.
: 모델의 실수에 대한 기록이 부족해, 비율은 모델의 답을 그대로 센 것입니다. 실제와 크게 다를 수 있고 구간은 없습니다.
--sample FILE writes rows to label, and --labelled FILE then corrects them.: --sample FILE로 뽑은 행에 레이블을 붙여 --labelled FILE로 주면 보정됩니다.
? '{count:,} labelled rows anchor the shares of every group or period that has 20 of them, if they are a random sample. For any others:'
: 레이블을 붙인 {count:,}행이 무작위 표본이라면, 그 가운데 20행 이상이 속한 그룹과 기간의 비율은 그 행들로 바로잡은 값입니다. 나머지는 다음과 같습니다.
'Labelled rows with none of the model''s labels: {count:,}. Such texts are in no label''s share.': 레이블을 붙인 행 가운데 {count:,}행은 모델의 어느 레이블에도 해당하지 않습니다. 이런 글은 어느 레이블의 비율에도 넣지 않았습니다.
'Rows that the model cannot read, such as “{text}”, which are set aside: {count:,}. --skip_unreadable false counts them.': “{text}”처럼 모델이 읽을 수 없는 {count:,}행은 제외했습니다. --skip_unreadable false를 주면 포함합니다.
'Rows that repeat another row''s text: {count:,}. They count in the shares, but do not make them more certain.': 다른 행과 글이 같은 {count:,}행은 비율에는 넣었지만, 그만큼 더 확실해진다고 보지는 않았습니다.
Tables and charts pool periods with few rows. --output and --json have each one.: 표와 차트에서는 행이 적은 기간을 합쳤습니다. 기간별 값은 --output과 --json에 있습니다.
'? stands for a share whose interval is over {width:.0f} points wide.': 구간의 폭이 {width:.0f}%p를 넘는 비율은 ?로 표시했습니다.
? 'Tables show only {labels} labels and {rows} sets of rows: those of the findings, then the largest and latest. --output writes them all.'
: 표에는 레이블 {labels}개와 묶음 {rows}개까지만 보입니다. 주요 결과에 나온 것이 먼저이고, 그다음은 크고 최근인 순서입니다. --output을 주면 모두 저장합니다.
Of {groups:,} groups, each chart shows those of its findings, and then the largest.: '{groups:,}개 그룹 가운데 주요 결과에 나온 그룹과 가장 큰 그룹들을 보여 줍니다.'
There is only one group or period, so nothing is compared.: 그룹이나 기간이 하나뿐이어서 비교할 것이 없습니다.
? Shares are corrected for the mistakes that the model made on {rows:,} held-out rows. Ranges are 95% intervals, which cover the number of rows and those mistakes.
: 비율은 학습에 쓰지 않은 {rows:,}행에서 모델이 한 실수를 반영해 보정했습니다. 범위는 행 수와 모델의 실수를 함께 반영한 95% 구간입니다.
'Rows that hold only the placeholder “{text}”, which are skipped: {count:,}. --skip_placeholders false counts them.': 본문 대신 “{text}” 문구만 있는 {count:,}행을 건너뛰었습니다. --skip_placeholders false를 주면 포함합니다.
'Rows with no text, which are skipped: {count:,}.': 글이 없는 {count:,}행을 건너뛰었습니다.
'Rows with no date, which count in the totals only: {count:,}.': 날짜가 없는 {count:,}행은 합계에만 넣었습니다.
By day: 일별 추이
By week: 주별 추이
By month: 월별 추이
By {column}: '{column} 열의 값별 비율'
By group: 그룹별 표
By period: 기간별 표
All texts: 전체
Typical texts: 대표적인 글
These are the texts that the model is surest of.: 모델이 가장 확신하는 글입니다.

# A study
"{labels} labels; {rows} rows for training, validation and test; seeds {seeds}.": "레이블 {labels}개, 학습·검증·테스트 {rows}행, 시드 {seeds}."
"This study is partial: {unfinished} of {total} runs have not finished.": "아직 끝나지 않은 실험입니다. 실행 {total}개 가운데 {unfinished}개가 남았습니다."
"Failed: {name}: {reason}": "실패: {name}: {reason}"
? "The best on validation is {model}, with {rows:,} rows: test macro-F1 {score}, where the range is its 95% interval."
: "검증 점수가 가장 높은 모델은 {model}({rows:,}행)이며, 테스트 macro-F1은 {score}입니다. 범위는 95% 구간입니다."
Test scores: 테스트 점수
? The mean over seeds ± their standard deviation. Rows are labelled training rows; precision and recall are means over the labels.
: 시드 평균 ± 표준편차입니다. 행 수는 레이블이 있는 학습 행의 수이고, 정밀도와 재현율은 레이블 평균입니다.
Differences in test macro-F1: 테스트 macro-F1의 차이
? Each 95% interval is a paired bootstrap over the test rows and the seeds. One that holds zero is within noise. Of many intervals, about one in twenty misses by chance.
: 95% 구간은 테스트 행과 시드에 대한 대응 부트스트랩으로 구했습니다. 0을 포함하면 오차 범위 안입니다. 구간이 많으면 스무 개에 하나쯤은 우연히 빗나갑니다.
Against TF-IDF: TF-IDF와 비교
Does it save labels?: 레이블링을 줄일 수 있나요?
? "A model with fewer labelled rows, against its plain form with the most. Within noise does not mean equal: the interval says how much worse it could be."
: 레이블을 적게 쓴 모델을, 가장 많이 쓴 기본 모델과 비교합니다. 오차 범위 안이라고 같다는 뜻은 아닙니다. 구간을 보면 얼마나 더 나쁠 수 있는지 알 수 있습니다.
"F1 by label, with {rows:,} rows": "레이블별 F1 ({rows:,}행)"
"Gain in F1 over the plain model, with {rows:,} rows": "기본 모델 대비 F1 향상 ({rows:,}행)"
With its 95% interval. A gain that is not called better or worse is within noise.: 95% 구간을 함께 적었습니다. 더 좋다거나 나쁘다는 표시가 없으면 오차 범위 안입니다.
"{model}, {rows:,} rows": "{model}, {rows:,}행"
Test macro-F1: 테스트 macro-F1
Test macro-F1 by labelled rows: 학습 행 수에 따른 테스트 macro-F1
mean ± standard deviation over seeds: 시드 평균 ± 표준편차
difference, with its 95% interval: 차이와 95% 구간
Confusion matrices: 혼동 행렬
Counts are means over the seeds.: 개수는 시드 평균입니다.
"Misclassified by {model}": "{model}의 오분류"
? These are the most confused pairs of labels, by the vote of the seeds. Beside each text is the share of seeds that made the mistake.
: 시드들의 다수결로 본, 가장 많이 헷갈린 레이블 쌍입니다. 글 옆의 숫자는 그 실수를 한 시드의 비율입니다.
Adaptation corpora: 적응 학습 말뭉치
? Matched corpora have as many tokens, passes and steps as each other, and no text twice. The loss is on held-out text of the same corpus, before and after. Each adaptation ran once, so the intervals leave out its own variance.
: 분량을 맞춘 말뭉치는 토큰, 반복, 스텝 수가 서로 같고 중복된 글이 없습니다. 손실은 같은 말뭉치의 검증용 글에서 학습 전후로 잰 것입니다. 적응 학습은 한 번씩만 했으므로 그 자체의 우연은 구간에 들어 있지 않습니다.
Models: 모델
"{finished} of {total}": "{finished} / {total}"

# The served page
"Maltu": "말투"
"Model": "모델"
"Context": "맥락"
"Sentence": "문장"
"Classify": "분류하기"
"Minimum confidence (0 to 1)": "최소 확신도(0~1)"
"Reading…": "읽는 중입니다…"
"Type a sentence first.": "먼저 문장을 입력하세요."
"Could not classify:": "분류하지 못했습니다:"
"the minimum confidence must be a number from 0 to 1.": "최소 확신도는 0에서 1 사이의 숫자여야 합니다."
"the server cannot be reached. Check that it is running, and try again.": "서버에 연결할 수 없습니다. 서버가 켜져 있는지 확인하고 다시 시도하세요."
"the server took too long to answer. Try again, or try a shorter text.": "서버의 응답이 너무 늦습니다. 다시 시도하거나 더 짧은 글을 넣어 보세요."
? "something other than Maltu answered, such as a proxy (HTTP {status}). Check that the server is running, and try again."
: "말투가 아닌 곳(프록시 등)에서 응답했습니다(HTTP {status}). 서버가 켜져 있는지 확인하고 다시 시도하세요."
"Result": "결과"
"confidence": "확신도"
"threshold": "기준값"
"Also chosen": "그 밖에 선택된 레이블"
"No label is chosen.": "선택된 레이블이 없습니다."
"The text is long, so only its start was read.": "글이 길어서 앞부분만 읽었습니다."
"The words behind it": "근거가 된 단어"
"Blue words speak for the likeliest label, and orange ones against it.": "파란색은 가장 유력한 레이블을 뒷받침하는 단어, 주황색은 반대하는 단어입니다."
? "Only the passage that speaks most for the label is weighed. The grey, slanted words were not."
: "레이블을 가장 강하게 뒷받침하는 구간만 살폈습니다. 기울인 회색 단어는 살피지 않았습니다."
"Probabilities": "확률"
? "A label is chosen when its probability reaches both the minimum confidence and its threshold, which training set for that label's best F1."
: "확률이 최소 확신도와 레이블별 기준값 이상이면 선택됩니다. 기준값은 학습할 때 레이블별 F1이 가장 높도록 정했습니다."

# The server's errors
"{count:,} requests are waiting already; try again": "이미 요청 {count:,}개가 대기 중입니다. 잠시 뒤 다시 시도하세요"
"the model failed on these texts": "모델이 이 글을 처리하지 못했습니다"
"the Host header names another server; see --allow_host": "Host 헤더가 다른 서버를 가리킵니다. --allow_host 옵션을 확인하세요"
"send the header Content-Type: application/json": "Content-Type: application/json 헤더를 보내세요"
"{count:,} texts are over the limit of {limit:,} to explain": "글 {count:,}개는 한 번에 설명할 수 있는 한도({limit:,}개)를 넘습니다"
"{count:,} texts are over the limit of {limit:,}": "글 {count:,}개는 한도({limit:,}개)를 넘습니다"
"{field} has {count:,} characters, over the limit of {limit:,}": "글({field})의 길이가 {count:,}자로, 한도({limit:,}자)를 넘습니다"
"the body is over the limit of {limit:,} bytes": "요청 본문이 한도({limit:,}바이트)를 넘습니다"
"the body did not arrive within {seconds} seconds": "요청 본문이 {seconds}초 안에 도착하지 않았습니다"
"the body is not JSON in UTF-8: {cause}": "요청 본문이 UTF-8 JSON이 아닙니다: {cause}"
"the only fields are {fields}": "쓸 수 있는 필드는 다음뿐입니다: {fields}"
"the body": "요청 본문"
"{location}: {cause}; send {{\"texts\": [\"...\"]}}": "{location}: {cause}. {{\"texts\": [\"...\"]}} 형식으로 보내세요"
"Field required": "필수 필드입니다"
"Input should be an object": "객체여야 합니다"
"Input should be a valid array": "배열이어야 합니다"
"Input should be a valid string": "문자열이어야 합니다"
"Input should be a valid boolean": "true 또는 false여야 합니다"
"Input should be a valid number": "숫자여야 합니다"
"Input should be from 0 to 1": "0에서 1 사이여야 합니다"

# The API page
"Try it": "직접 써 보기"
"Responses": "응답"
"Types": "자료형"
"Success": "성공"
? "A request may have {max_body_bytes:,} bytes and {max_texts:,} texts, or {max_explained_texts} with explain, of {max_characters:,} characters each. Up to {max_queue:,} requests can wait."
: "요청 하나는 {max_body_bytes:,}바이트, 글 {max_texts:,}개(explain을 쓰면 {max_explained_texts}개), 글마다 {max_characters:,}자까지입니다. 요청은 {max_queue:,}개까지 대기할 수 있습니다."
"Label texts.": "글에 레이블을 붙입니다."
"Describe the model and the server. This responds even while the model is busy.": "모델과 서버의 정보를 알려 줍니다. 모델이 작업 중일 때도 응답합니다."
"Report request counts and latencies, in Prometheus' text format.": "요청 수와 지연 시간을 Prometheus 텍스트 형식으로 알려 줍니다."
"The body is not JSON in UTF-8, or the Host header names another server": "요청 본문이 UTF-8 JSON이 아니거나, Host 헤더가 다른 서버를 가리킴"
"The body did not arrive within {seconds} seconds": "요청 본문이 {seconds}초 안에 도착하지 않음"
"The body, the number of texts or one text is over its limit": "요청 본문의 크기, 글의 수 또는 글 하나의 길이가 한도를 넘음"
"The Content-Type is not application/json": "Content-Type이 application/json이 아님"
"The JSON does not match the request schema": "JSON이 요청 스키마와 맞지 않음"
"The model failed on these texts": "모델이 이 글을 처리하지 못함"
"The queue is full; try again after Retry-After seconds": "대기열이 가득 참. Retry-After 초 뒤에 다시 시도"
"The texts to label": "레이블을 붙일 글"
"Each text's context, if the model was trained with contexts; blank for none": "맥락과 함께 학습한 모델에 줄 각 글의 맥락. 맥락이 없는 글은 빈 문자열"
"The column of the contexts that it was trained with; null if it needs none": "학습에 쓴 맥락 열. 맥락이 필요 없는 모델이면 null"
? "this model was trained with contexts from {column!r}; give contexts, one for each text, with an empty string for a text that has none"
: "이 모델은 {column!r} 열의 맥락과 함께 학습했습니다. 글마다 하나씩 contexts를 보내고, 맥락이 없는 글에는 빈 문자열을 쓰세요"
"contexts must have one element for each text: it has {context_count:,}, and texts has {text_count:,}": "contexts는 글마다 하나씩 있어야 합니다. contexts는 {context_count:,}개, texts는 {text_count:,}개입니다"
"this model was trained without contexts; give it texts alone, or train one with a context column": "이 모델은 맥락 없이 학습했습니다. 글만 보내거나, 맥락 열을 지정해 새로 학습하세요"
"Also compute word weights; false by default": "단어별 가중치도 계산. 기본값은 false"
"Give no label below this confidence; 0 by default": "확신도가 이보다 낮은 레이블은 붙이지 않음. 기본값은 0"
"A whitespace-delimited word": "공백으로 나눈 단어"
"The decrease in the top label's probability without it": "이 단어를 뺐을 때 가장 유력한 레이블의 확률이 줄어드는 양"
"False outside the one passage of a long text that is explained": "긴 글에서 설명한 구간의 밖이면 false"
"Several are joined with |. Null if none is predicted": "여러 개면 |로 연결. 예측한 레이블이 없으면 null"
"The predicted labels, most probable first": "예측한 레이블. 확률이 높은 순서"
"The probability of the top predicted label": "가장 유력한 예측 레이블의 확률"
"The probability of each predicted label. Only from a multi-label model": "예측한 레이블 각각의 확률. 다중 레이블 모델에서만 제공"
"By label. Empty for a blank text": "레이블별 확률. 빈 글이면 비어 있음"
"Whether the model read only the start of the text": "모델이 글의 앞부분만 읽었는지 여부"
"Only with explain": "explain을 쓸 때만 제공"
"One for each text, in order": "글마다 하나씩, 보낸 순서대로"
"As in /health": "/health의 값과 같음"
"ok": "항상 ok"
"The model's name": "모델 이름"
"A hash of the files that affect predictions": "예측에 영향을 주는 파일들의 해시"
"The lowest precision that the model's linear layers run in": "모델의 선형 층이 쓰는 가장 낮은 정밀도"
"All of its labels": "모델의 모든 레이블"
"Whether a text can have several labels": "글 하나에 레이블이 여러 개 붙을 수 있는지 여부"
"Each label's decision threshold, for a multi-label model": "다중 레이블 모델의 레이블별 기준값"
"The maximum sequence length, in tokens": "최대 시퀀스 길이(토큰 수)"
"The number of requests in the queue": "대기 중인 요청 수"
"As the server was started": "서버를 시작할 때 정한 한도"
"The cause. It never quotes a text": "원인. 보낸 글은 인용하지 않음"
