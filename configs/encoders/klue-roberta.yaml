# KLUE RoBERTa: a general-purpose Korean encoder.
#   maltu fit --config finetune.yaml --config encoders/klue-roberta.yaml
model:
  init_args:
    encoder: klue/roberta-base
    learning_rate: 5.0e-5
