"""How attributes differ with person columns, whether or not the model names them."""
