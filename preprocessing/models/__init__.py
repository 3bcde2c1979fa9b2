"""The stages that run a model: detecting, masking, infilling and selecting."""
