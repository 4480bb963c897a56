"""Networks, their runtime, and what is built on them."""
