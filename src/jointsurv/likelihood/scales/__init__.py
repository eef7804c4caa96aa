"""Markers whose error standard deviation is exp(s), for a predictor s.

Few of the factors z move any s. Given those, a subject's integral is the kernel's usual one, so
they get a rule of their own outside it. One grid over all the factors would not do: the posterior
is a funnel, as the trajectory is known the better the smaller s is.

    rows        what the data say of each s
    structure   the kernel's structure, given the scales' factors
    given       its integrals at some values of those factors
    guess       about where each subject's values lie
    rule        nodes that meet the tolerance
    sums        the kernel's outputs, summed over the nodes
    member      all that, as a member of a mixture
"""
