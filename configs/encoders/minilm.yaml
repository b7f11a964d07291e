# Multilingual MiniLM, the default for fine-tuning: small enough to train on a laptop.
#   maltu fit --config finetune.yaml --config encoders/minilm.yaml
model:
  init_args:
    encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
