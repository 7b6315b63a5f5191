"""From a screen's arguments to its samples, its parts and its adjusted phenotype."""
