"""What is done to a graph before and after layouts are chosen, to give it the interface and operators asked for."""
