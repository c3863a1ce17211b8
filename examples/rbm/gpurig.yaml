name: rbm

envs:
  EPOCHS: 200
  CHECKPOINT_SECONDS: 4 # well over keep_quiet, so that the folder rests between checkpoints

keep_quiet: 1s

run: python train.py --epochs "$EPOCHS" --checkpoint-seconds "$CHECKPOINT_SECONDS"
