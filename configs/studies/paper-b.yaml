# The self-attention Bi-LSTM+CNN paper's six networks, on all of NSMC's film reviews.
#   maltu study studies/paper-b.yaml
title: Six word-vector networks
data:
  train: nsmc
seeds: [1, 2, 3]
budgets: [all]
models:
  CNN:
    configs: [baseline.yaml, baselines/cnn.yaml]
  LSTM:
    configs: [baseline.yaml, baselines/lstm.yaml]
  Bi-LSTM:
    configs: [baseline.yaml, baselines/bilstm.yaml]
    compare_with: LSTM
  ATT-CNN:
    configs: [baseline.yaml, baselines/att-cnn.yaml]
    compare_with: CNN
  ATT-Bi-LSTM:
    configs: [baseline.yaml, baselines/att-bilstm.yaml]
    compare_with: Bi-LSTM
  ATT-Bi-LSTM+CNN:
    configs: [baseline.yaml, baselines/att-bilstm-cnn.yaml]
    compare_with: [ATT-CNN, ATT-Bi-LSTM]
