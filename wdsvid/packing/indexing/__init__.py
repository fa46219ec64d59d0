"""`wdsvid index`: making the tars of other programs a dataset, without copying them."""
