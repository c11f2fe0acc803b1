"""Reading and writing of images, kernels and saved priors."""
