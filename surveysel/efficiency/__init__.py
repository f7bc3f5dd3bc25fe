"""Design effects, prediction from the frame, simulation and sample size."""
