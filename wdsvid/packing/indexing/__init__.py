"""`wdsvid index`: making tars a dataset where they lie, whether other programs' or wdsvid's."""
