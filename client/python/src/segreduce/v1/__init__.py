"""The protocol's messages, generated when the package is built."""
