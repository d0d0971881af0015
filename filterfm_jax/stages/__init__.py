"""One job each around the filter. `model/chain.py` nests them."""
