"""Finds fallback fonts, so that names in any script show if the machine has a font for them."""

from __future__ import annotations

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def add_fallbacks(ax: Axes) -> None:
    """Give each text on the axes further fonts for the characters that its own lacks."""
    for text in ax.findobj(Text):
        if text.get_text().isascii():
            continue
        own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        absent = [c for c in text.get_text() if c.isprintable() and not own.get_char_index(ord(c))]
        if found := list(filter(None, map(_family_with, absent))):
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *found])))
            text.set_fontweight("normal")  # the fallback may have no bold face


@cache
def _family_with(character: str) -> str | None:
    return next((name for name, font in _fonts() if font.get_char_index(ord(character))), None)


@cache
def _fonts() -> list[tuple[str, FT2Font]]:
    """Return one face of each family, regular sans-serif ones first."""
    manager = font_manager.fontManager
    # matplotlib lists fonts once and caches that on disk, so it misses those installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # such as a bitmap font
            manager.addfont(path)
    fonts: dict[str, FT2Font] = {}
    for entry in sorted(manager.ttflist, key=_preference):
        is_boxes = "lastresort" in entry.name.replace(" ", "").lower()
        if not is_boxes and entry.name not in fonts:
            with suppress(OSError, RuntimeError):
                fonts[entry.name] = FT2Font(entry.fname)
    return list(fonts.items())


def _preference(font: font_manager.FontEntry) -> tuple[bool, bool, str]:
    is_regular = font.weight in (400, "normal") and font.style == "normal"
    return not is_regular, not ("Sans" in font.name or "Gothic" in font.name), font.name
