"""How closely scores must agree with another library's."""


def assert_scores_agree(hypotheses, expected, options, same_lanes=False):
    """Within 1e-3. A negative penalty multiplies the sum by its length, and so its rounding too.

    That rounding is ours as well where the library sums a softmax in the same 16 lanes.
    """
    growth = 0 if same_lanes else max(0, -options.get("length_penalty", 0))
    for hypothesis, score in zip(hypotheses, expected, strict=True):
        assert abs(hypothesis.score - score) <= 1e-3 * len(hypothesis.ids) ** growth, options
