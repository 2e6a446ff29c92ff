"""Format numbers for the HTML report, the model card and the terminal."""


def format_percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.2%}"


def format_value(value: object) -> str:
    match value:
        case None:
            return "n/a"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4f}"
    return str(value)
