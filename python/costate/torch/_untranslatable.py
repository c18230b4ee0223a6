"""How the search for the native route gives up."""


class Untranslatable(Exception):
    """Its text says why, and continues "func cannot take the native route:"."""


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Untranslatable(reason)
