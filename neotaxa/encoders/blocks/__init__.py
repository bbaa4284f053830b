"""An encoder's last blocks, which can be trained, and their cached input."""
