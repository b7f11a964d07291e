# Adapt an encoder to colloquial Korean by masked-language-model training.
#   maltu fit --config adapt.yaml --data.train unlabelled.txt --output_dir runs/adapt
# The encoder is XLM-R base. Add --config encoders/minilm.yaml for a quick trial.
# The budget is one epoch, unless --trainer.max_epochs, --trainer.max_steps or --minutes is given.
model:
  class_path: lightning_modules.adaptation.AdaptationModule
data:
  class_path: datamodules.colloquial.ColloquialDataModule
  init_args:
    train: sample-colloquial
