"""The joint model and sampler for the records of a group, such as a household or an enterprise."""
