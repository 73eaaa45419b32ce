"""The compiled part of the sampler. It updates one record at a time, given one draw of the parameters.

`target` defines the posterior, `moves` the transitions that leave it invariant, and `sweep` their order.
"""
