"""The peers' programs. They import nothing of ours, so any environment can run them."""
