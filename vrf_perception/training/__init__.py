"""Training and fine-tuning. `trainer.train` runs a `recipe.Recipe` on a data set.

The host decides each step (`mosaic`) from the seed and the step's number alone, which is why a run resumes exactly.
The device does the rest (`step`) with fixed shapes and without reading anything back, so that it fits one CUDA graph.
"""
