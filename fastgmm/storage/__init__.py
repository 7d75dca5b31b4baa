"""What is kept on disk: the container, checkpoints, and the upgrades of what earlier releases stored."""
