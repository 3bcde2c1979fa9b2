"""WordNet, and which of its senses a class's name stands for."""
