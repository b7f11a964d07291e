# Fine-tune an encoder, adapted or not, on labelled text.
#   maltu fit --config finetune.yaml --data.train labelled.csv --output_dir runs/emotion
# The learning rate is that of the encoder's config in encoders/, also once it has been adapted.
# The budget is four epochs, unless --trainer.max_epochs, --trainer.max_steps or --minutes is given.
model:
  class_path: lightning_modules.bert_classifier.BertClassifierModule
data:
  class_path: datamodules.emotion.EmotionDataModule
  init_args:
    train: sample-emotions
