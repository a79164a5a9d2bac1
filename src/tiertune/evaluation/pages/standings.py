"""What a ranking of the tiers comes to, in plain words."""

from tiertune.evaluation.pages.decision import Decision
from tiertune.evaluation.pages.terms import term
from tiertune.files import Json


def standing(ranking: Json) -> Decision:
    first, *others = ranking["places"]
    metric = term(ranking["metric"]).name
    close = [place for place in others if place["reading"] != "behind"]
    if not close:
        return Decision("good", f"{first['tier']} is first on {metric}.", "Its lead is more than noise.")
    if tied := [place for place in others if place["number"] == 1]:
        lead = f"{len(tied) + 1} tiers share first place on {metric}."
    else:
        lead = f"{first['tier']} is first on {metric}, but its lead is within noise."
    rivals = close[0]["tier"] if len(close) == 1 else f"{len(close)} of the other {len(others)} tiers"
    if len(close) == len(others) > 1:
        rivals = "any other tier"
    return Decision("unsure", lead, f"These rows cannot tell {first['tier']} from {rivals}.")
