"""Refuses an impossible setting, by name."""


def require(condition: bool, name: str, rule: str, value: object) -> None:
    if not condition:
        raise ValueError(f"{name} must be {rule}, but is {value!r}.")


def require_at_least(config: object, least: float, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(least <= value < float("inf"), name, f"at least {least}", value)


def require_one_of(config: object, name: str, choices: tuple[str, ...]) -> None:
    value = getattr(config, name)
    require(value in choices, name, f"one of {', '.join(choices)}", value)
