"""The posterior density of one record, given the parameters.

The state is the true values x (integers, in grid steps), the mixture component k, the alternative report r in use, if
any, and for each non-zero free numeric field a dither u and a noise class n. Given the reported values y, the target is

    pi(x, u, n, k, r)  proportional to  I(x) f(x, u, n, k) L(y | x, r) p(r)

I is the indicator of the feasible region (`constraints`), f the mixture density (`mixture_density`), L the
measurement-error likelihood (`error_likelihood`) times the cell weights (`cell_weights`), and p(r) the prior odds of
the record-level error times the probability that it maps r to y (`moves.mode_jump`).
"""
