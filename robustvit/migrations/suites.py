"""Reports of releases aa533b8 and 7a0e333 do not say whether their suite was a shipped one, or a changed copy."""

# How the SHA-256 of each suite that they shipped starts, taken of its JSON in request.json with sorted keys.
RELEASED = (
    "1477afd81d",  # adaptive
    "2db75c3240",  # distance
    "0a2d1bf0d6",  # autoattack
    "085bed6e61",  # quick
    "b01a36d633",  # reit
    "7f46d2ff3e",  # reit_photos
    "b7f55d037d",  # lightweight
    "c2e74dbf60",  # lightweight_trained
    "b6c7f01a25",  # corruptions
    "5400c0423e",  # shift
)
