"""Rewrites the LaTeX of a short answer as plain text, and keeps the grouping that its braces express."""

import re

SYMBOLS = {
    **dict.fromkeys(["times", "cdot"], "*"),
    **dict.fromkeys(["le", "leq"], "≤"),
    **dict.fromkeys(["ge", "geq"], "≥"),
    **dict.fromkeys(["ne", "neq"], "≠"),
    **dict.fromkeys(["circ", "degree", "textdegree"], "°"),
    **dict.fromkeys(["left", "right", "displaystyle"], ""),
    **dict.fromkeys(["quad", "qquad"], " "),
    **{name: name for name in ["sin", "cos", "tan", "log", "ln", "exp"]},
    **{"div": "/", "lt": "<", "gt": ">", "pm": "±", "approx": "≈", "infty": "∞", "euro": "€", "pounds": "£"},
    **{"alpha": "\u03b1", "beta": "β", "theta": "θ", "lambda": "λ", "mu": "μ", "pi": "π", "Omega": "Ω"},
}
MAX_NESTING = 8
# A closing dollar sign is not followed by a digit, which tells "$x$" from "$5 to $6".
DOLLAR_MATH = re.compile(r"(?<![\\$])\$\$?((?:\\.|[^$\\])+)\$\$?(?!\d)")
STYLE = re.compile(r"\\(?:boxed|text(?:bf|it|rm|tt)?|math(?:rm|bf|it)|operatorname|mbox)\s*\{([^{}]*)\}")
FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{([^{}]*)\}\s*\{([^{}]*)\}|(\d)(\d))")
SCRIPT = re.compile(r"(\^|_|\\sqrt)\{([^{}]*)\}")
ATOM = re.compile(r"-?(?:\d+(?:\.\d+)?|\w|°)")


def convert_latex(text: str) -> str:
    text = DOLLAR_MATH.sub(r"\1", text)
    text = re.sub(r"\\[()\[\]!]", "", text)
    text = re.sub(r"(?<=\d)\\,(?=\d{3}\b)|\{,\}", ",", text)
    text = re.sub(r"\\[,;: ]", " ", text)
    text = re.sub(r"\\([A-Za-z]+)", lambda command: SYMBOLS.get(command[1], command[0]), text)
    for _ in range(MAX_NESTING):  # each pass rewrites the innermost commands
        text = STYLE.sub(r"\1", text)
        text = FRACTION.sub(_write_fraction, text)
        text = SCRIPT.sub(_write_script, text)
    text = text.replace("^°", "°")
    return re.sub(r"\\([%$&#_{}])", r"\1", text)


def _write_fraction(fraction: re.Match[str]) -> str:
    numerator, denominator = (part for part in fraction.groups() if part is not None)
    return f" {_parenthesize(numerator)}/{_parenthesize(denominator)} "  # the spaces keep 1 1/2 from becoming 11/2


def _write_script(script: re.Match[str]) -> str:
    operator = "√" if script[1] == "\\sqrt" else script[1]
    return f"{operator}{_parenthesize(script[2])} "


def _parenthesize(expression: str) -> str:
    expression = expression.strip()
    return expression if ATOM.fullmatch(expression) else f"({expression})"
