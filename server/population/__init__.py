"""How many animals there are: capture histories, and the models fitted to them."""
