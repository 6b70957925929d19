"""Facts: short statements that cite the notes they came from. Standing rules and outcomes are kinds of them."""
