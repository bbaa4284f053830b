"""From a class's name to the text that a text tower reads."""

from neotaxa.base.errors import InputError

TEMPLATES = {"images": "a photo of a {}.", "texts": "{}"}


def check_template(template: str) -> None:
    if not isinstance(template, str) or template.count("{}") != 1:
        raise InputError(f"a template holds one {{}} for the class's name, unlike {template!r}")


def words_of(name: str) -> str:
    """`card_arrival` as it would be written."""
    return " ".join(name.replace("_", " ").split())


def prompt(template: str, name: str) -> str:
    return template.replace("{}", words_of(name))
