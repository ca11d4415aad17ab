"""Fine-tuning an encoder on the labelled pictures, for the experts to work on."""
