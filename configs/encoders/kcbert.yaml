# KcBERT: trained on Korean news comments, so already colloquial.
#   maltu fit --config finetune.yaml --config encoders/kcbert.yaml
model:
  init_args:
    encoder: beomi/kcbert-base
    learning_rate: 5.0e-5
