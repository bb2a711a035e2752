"""The wait graph, and what follows from it: roots, progress and proof."""
