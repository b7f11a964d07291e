# A.X Encoder: SKT's Korean ModernBERT.
#   maltu fit --config finetune.yaml --config encoders/ax-encoder.yaml
model:
  init_args:
    encoder: skt/A.X-Encoder-base
    learning_rate: 5.0e-5
