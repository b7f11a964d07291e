# XLM-RoBERTa base, the default for adaptation: a larger multilingual encoder, trained on web text.
#   maltu fit --config finetune.yaml --config encoders/xlm-roberta.yaml
model:
  init_args:
    encoder: FacebookAI/xlm-roberta-base
    learning_rate: 5.0e-5
