# The stages that `auto` trains beside TF-IDF: those that measured best, most useful first.
#   maltu auto labelled.csv --unlabelled comments.txt --output_dir runs/emotion
#
# Of the entries with one name, the first that applies and fits the time budget is planned.
#   kind         fit (a Lightning run; the default), frozen (a linear probe), start (an auxiliary
#                classifier for the probes), student (distillation) or estimator (see below).
#   when, unless It applies if all of `when` and none of `unless` hold. A condition is the name or
#                the kind of an earlier planned stage, own_encoder (--encoder is given), unlabelled
#                (there is such text), some_rows, many_rows or large_gpu.
#   configs      The shipped configs of a `fit` stage; by default, finetune.yaml.
#   settings     The flags of a `fit` stage, or the parameters of another kind. `share` is a
#                member's expected weight in the ensemble, where TF-IDF's is 0.6.
#   extra        An optional dependency, without which the stage is skipped.
#   required     If it does not fit the budget, train it for the remaining time.
#   adapt_first  Adapt the encoder first, for at most one epoch of the text in the remaining time.
#
# To add a member, write a class with the methods of `CalibratableEstimator` in
# maltu_train/estimators/base.py, and add an entry such as:
#   - name: naive-bayes
#     kind: estimator
#     settings: {class_path: my_module.NaiveBayes, init_args: {smoothing: 0.1}, share: 0.6}
# Its `seconds_per_character` setting gives the time of one fit; by default, it is TF-IDF's.

# The training rows from which these conditions hold, and the gigabytes that every GPU must have.
some_rows: 800
many_rows: 20000
large_gpu: 15
stages:
  - name: mpnet
    when: [many_rows]
    unless: [own_encoder]
    settings:
      # The shipped heads and pooling queries belong to this commit, and to that of e5.
      model.encoder: &mpnet sentence-transformers/paraphrase-multilingual-mpnet-base-v2@4328cf26390c98c5e3c738b4460a05b95f4911f5
      model.learning_rate: 5.0e-5
      trainer.max_epochs: 3
  - name: mpnet
    when: [many_rows]
    unless: [own_encoder]
    settings:
      model.encoder: *mpnet
      model.frozen_layers: 6
      model.learning_rate: 1.0e-4
      trainer.max_epochs: 3
  # The first linear probe embeds the labels' names, which requires a sentence encoder.
  - name: mpnet
    kind: frozen
    unless: [own_encoder]
    settings: &mpnet_probe {model.encoder: *mpnet, layers: [9, 12], share: 1}
  - name: e5
    kind: frozen
    when: [mpnet]
    settings:
      model.encoder: &large intfloat/multilingual-e5-large@3d7cfbdacd47fdda877c5cd8a79fbcc4f2a574f3
      layers: [15, 22]
      share: 2.5
  - name: minilm
    kind: frozen
    unless: [own_encoder, mpnet]
    settings:
      model.encoder: &small sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
      layers: [9, 12]
      share: 1
  - name: frozen
    kind: frozen
    when: [own_encoder]
    settings: {model.encoder: null, share: 1} # From --encoder.
  - name: minilm
    unless: [own_encoder, mpnet]
    required: true
    settings:
      model.encoder: *small
      model.learning_rate: 1.0e-4
      trainer.max_epochs: 4
  - name: encoder
    when: [own_encoder]
    required: true
    settings: &user_encoder
      model.encoder: null
      model.learning_rate: 5.0e-5
      trainer.max_epochs: 4
  # With `shipped`, a probe takes the head that ships for its encoder and layers, if there is one.
  # Any other probe encodes as many rows as the budget allows, from `fewest` to `most`.
  - name: kote
    kind: start
    when: [frozen]
    unless: [many_rows]
    settings: {sources: ["kote:validation", "kote:test"], fewest: 1000, most: 5000, shipped: true}
  # These two need a GPU's speed. Their learning rates are the usual ones, and are not tuned.
  - name: e5-tuned
    when: [large_gpu, some_rows, e5]
    settings:
      model.encoder: *large
      model.learning_rate: 2.0e-5
      data.batch_size: null # It grows with the rows.
      trainer.max_epochs: 4
  - name: mpnet-tuned
    when: [large_gpu, some_rows, mpnet]
    unless: [many_rows]
    settings:
      model.encoder: *mpnet
      model.learning_rate: 5.0e-5
      data.batch_size: null
      trainer.max_epochs: 4
  - name: word-vectors
    when: [many_rows]
    extra: vectors
    configs: [baseline.yaml]
  - name: word-vectors
    when: [unlabelled, some_rows]
    unless: [many_rows]
    extra: vectors
    configs: [baseline.yaml, baselines/small.yaml]
  - name: adapted
    when: [own_encoder, unlabelled]
    adapt_first: true
    settings: *user_encoder
  - name: student
    kind: student
    when: [mpnet, unlabelled]
    settings: {<<: *mpnet_probe, fewest: 1000, most: 20000}
# Linear probes also try this corpus as a start, unless there are many rows. It needs no download.
bundled_start: sample-emotions
