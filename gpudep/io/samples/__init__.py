"""Tables about the samples. Start at `Metadata`, whose rows joining.py pairs with the data's."""
