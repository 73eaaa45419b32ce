"""MCMC: chains over the parameters, initialization, record sampling and posterior summaries."""
