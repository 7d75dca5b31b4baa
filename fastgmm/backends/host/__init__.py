"""What the backends share whose rows lie in host memory. They differ only in their passes."""
