import pickle

from gpudep.planning.rules import Plan, Rule, always, choose, markdown

RULES = (
    Rule("slow", "n is at most 10", lambda n: n <= 10, "nothing"),
    Rule("named", "it is asked for", None, "a bound"),
    Rule("slow", "n is at most 20", lambda n: n <= 20, "coarse p-values", stops_early=True),
    Rule("fast", "nothing else applies", always, "some power"),
)


def test_the_first_rule_that_applies_decides():
    choices = [choose(RULES, n) for n in (10, 11, 21)]
    assert [(c.name, c.stops_early) for c in choices] == [
        ("slow", False),
        ("slow", True),
        ("fast", False),
    ]


def test_a_name_overrides_the_rules():
    assert choose(RULES, 5, "named").cost == "a bound"
    assert not choose(RULES, 15, "slow").stops_early
    assert choose(RULES, 5, None).name is None


def test_a_plan_says_what_was_chosen_and_what_was_not():
    plan = pickle.loads(pickle.dumps(Plan(choose(RULES, 15), choose(RULES, 15, None), "n = 15")))
    assert plan.explain().splitlines() == [
        "method: slow, stopping early, because n is at most 20.",
        "  Cost: coarse p-values.",
        "  Not slow, which needs that n is at most 10.",
        "null: none, because it was asked for.",
        "data: n = 15.",
    ]


def test_the_manual_has_a_row_for_each_rule():
    assert markdown(RULES, "null").splitlines()[-1] == (
        '| `"fast"` | nothing else applies | some power |'
    )
