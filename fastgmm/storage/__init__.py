"""What is kept on disk: the container, model files and checkpoints."""
