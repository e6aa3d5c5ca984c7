import pytest

from farseek import wiring
from farseek.config.loading import settings_from
from farseek.errors import InputError
from farseek.tools.tool import Result, Tool, schema

EXTRA = {"tools.extra": [f"{__name__}:Stock"]}


class Stock(Tool):
    schema = schema("stock", "Count parts.", [])

    async def __call__(self, arguments):
        return Result("3")


@pytest.mark.parametrize(
    ("values", "expected"),
    [({"tools.budgets.stok": 1}, r"tools\.budgets\.stok"), ({"tools.only": ["zoom"]}, r"tools\.only=zoom")],
)
def test_a_misspelt_tool_name_is_refused_beside_extra_tools(values, expected):
    with pytest.raises(InputError, match=f"{expected} names no tool.*stock"):
        wiring.build_kit(settings_from(EXTRA | values))


def test_an_extra_tool_can_be_named_in_budgets_and_only():
    kit = wiring.build_kit(settings_from(EXTRA | {"tools.budgets.stock": 1, "tools.only": ["stock", "zoom_in"]}))
    assert kit.settings.budgets == {"stock": 1}
