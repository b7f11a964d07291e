# KLUE BERT: a general-purpose Korean encoder.
#   maltu fit --config finetune.yaml --config encoders/klue-bert.yaml
model:
  init_args:
    encoder: klue/bert-base
    learning_rate: 5.0e-5
