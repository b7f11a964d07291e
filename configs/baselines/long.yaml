# Twice the epochs, with the regularisation that they need: for 100,000 rows or more.
#   maltu fit --config baseline.yaml --config baselines/long.yaml --data.train labelled.csv
model:
  init_args:
    learning_rate: 6.0e-3
    vector_rate_factor: 3.0
    weight_decay: 0.1
    vector_dropout: 0.0
    piece_dropout: 0.2
trainer:
  max_epochs: 6
