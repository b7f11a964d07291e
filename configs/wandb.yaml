# Log a run to Weights & Biases: settings, curves and scores, but no texts and no weights.
#   maltu fit --config finetune.yaml --config wandb.yaml
wandb: true
