# KoBERT, the paper's encoder: trained on written-style Korean.
#   maltu fit --config finetune.yaml --config encoders/kobert.yaml
model:
  init_args:
    encoder: skt/kobert-base-v1
    learning_rate: 5.0e-5
