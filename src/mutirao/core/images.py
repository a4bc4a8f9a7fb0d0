"""Back ends, and the names of images."""

import re
from typing import Literal

from mutirao.core.errors import UsageError

Backend = Literal["bubblewrap", "docker", "podman"]
ENGINES: tuple[Backend, ...] = ("docker", "podman")

_WORD = r"[a-z0-9]+(?:[._-]+[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"{_WORD}(?::[0-9]{{1,5}}(?=/))?(?:/{_WORD})*(?::(?P<tag>\w[\w.-]{{0,127}}))?(?P<digest>@sha256:[0-9a-f]{{64}})?",
    re.ASCII,
)
_HUB = "docker.io"
# Each has git and a compiler too.
_FOR_KIND = {"Python": "python:3.15", "Node": "node:26", "Go": "golang:1", "Rust": "rust:1"}
_FOR_ANY = "buildpack-deps:bookworm"
OFFICIAL = (*_FOR_KIND.values(), _FOR_ANY)


def check_image(image: str) -> None:
    """An image must be pinned, or two gates could judge one commit in different environments."""
    if not (found := len(image) < 400 and _IMAGE.fullmatch(image)):
        raise UsageError(f"{image[:100]!r} is not the name of an image, such as python:3.15-slim.")
    if not found["digest"] and found["tag"] in (None, "latest"):
        raise UsageError(f"The image {image!r} needs a digest, or a tag other than `latest`.")


def registry_of(image: str) -> str | None:
    first, slash, _ = image.partition("/")
    return first if slash and ("." in first or ":" in first or first == "localhost") else None


def unfamiliar_registry(image: str) -> str | None:
    return None if (registry := registry_of(image)) == _HUB else registry


def in_full(image: str) -> str:
    """Podman would otherwise ask which registry is meant."""
    return image if registry_of(image) else f"{_HUB}/{'' if '/' in image else 'library/'}{image}"


def for_kind(kind: str) -> str:
    """For a project that has no image, by the first ecosystem that was detected in it."""
    return _FOR_KIND.get(kind.partition(" ")[0], _FOR_ANY)
