# For a few thousand labelled rows: the best trial of sweeps/baseline.yaml on emotion7.
#   maltu fit --config baseline.yaml --config baselines/small.yaml --data.train labelled.csv
model:
  init_args:
    learning_rate: 1.85e-3
    dropout: 0.3
    class_weight_power: 0.4
