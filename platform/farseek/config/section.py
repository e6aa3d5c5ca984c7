"""What every group of settings is built from."""

from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Url = Annotated[str, Field(pattern=r"^https?://[^/@]+(/.*)?$")]  # no `user:password@`: settings are logged
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]  # its name, so that no key is a setting
Imported = Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]  # `package.module:name`


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_boolean_as_number(cls, value: object, info: ValidationInfo) -> object:
        """pydantic would read `lr=true` as 1.0."""
        if _has_misplaced_boolean(value, cls.model_fields[info.field_name or ""].annotation):
            raise ValueError("it takes a number, not true, false, yes or no")
        return value


def list_member_types(annotation: Any) -> list[Any]:
    """The alternatives of a union, without their constraints."""
    if get_origin(annotation) is Annotated:
        return list_member_types(get_args(annotation)[0])
    if get_origin(annotation) is Union:
        return [member for alternative in get_args(annotation) for member in list_member_types(alternative)]
    return [annotation]


def _has_misplaced_boolean(value: object, annotation: Any) -> bool:
    member_types = list_member_types(annotation)
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        item_types = [get_args(member)[-1] for member in member_types if get_origin(member) in (list, dict)]
        return any(_has_misplaced_boolean(item, item_type) for item in items for item_type in item_types)
    return isinstance(value, bool) and bool not in member_types and (int in member_types or float in member_types)
