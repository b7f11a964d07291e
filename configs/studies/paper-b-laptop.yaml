# The self-attention Bi-LSTM+CNN paper's six networks, on 10,000 of NSMC's film reviews.
#   maltu study studies/paper-b-laptop.yaml
based_on: studies/paper-b.yaml
title: Six word-vector networks, at laptop size
data:
  train: nsmc
  validation_size: 2000
budgets: [10000]
