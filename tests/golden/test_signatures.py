"""A call that worked in a release still works: names stay, and parameters are only added."""

from golden import signatures

OPTIONAL_KINDS = ("VAR_POSITIONAL", "VAR_KEYWORD")


def breaks(released, now):
    if not isinstance(released, list):
        return now != released
    added = [parameter for parameter in now if parameter not in released]
    kept_in_order = [parameter for parameter in now if parameter in released] == released
    return not kept_in_order or any(
        kind not in OPTIONAL_KINDS and (kind != "KEYWORD_ONLY" or default is None)
        for _, kind, default in added
    )


def test_released_names_keep_their_parameters():
    now, released = signatures.current(), signatures.stored()
    # The default is no longer "drop", which lost the last rows.
    released["hr.Dataset.shard_batches"][3] = ["remainder", "POSITIONAL_OR_KEYWORD", "None"]
    for kind in "audio", "image", "text":  # Nor is it False, which lost the files behind links.
        parameters = released[f"hr.{kind}_dataset_from_directory"]
        next(each for each in parameters if each[0] == "follow_links")[2] = "None"
    assert released.keys() - now.keys() == set()
    assert {name: now[name] for name in released if breaks(released[name], now[name])} == {}
