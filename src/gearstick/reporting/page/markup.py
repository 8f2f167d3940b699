"""HTML as a tree. Strings only ever become text or attribute values, so nothing in them is read as markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from gearstick.core import printable

Content = Element | str | None | Iterable["Content"]


def tag(name: str, *contents: Content, **attributes: str) -> Element:
    """`name` is such as "div.card.wide". In an attribute's name, `_` stands for `-`."""
    name, *classes = name.split(".")
    element = Element(name, {key.replace("_", "-"): printable(value) for key, value in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    _append(element, contents)
    return element


def _append(element: Element, content: Content) -> None:
    if isinstance(content, Element):
        element.append(content)
    elif isinstance(content, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + printable(content)
    elif isinstance(content, str):
        element.text = (element.text or "") + printable(content)
    elif content is not None:
        for each in content:
            _append(element, each)
