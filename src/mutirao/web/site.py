"""What one running server shares between its requests."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from mutirao.core.text import fingerprint
from mutirao.service.app import App
from mutirao.team.team import Team
from mutirao.web.feed import Feed
from mutirao.web.previews import Previews
from mutirao.web.throttle import Throttle


@dataclass(frozen=True)
class Site:
    app: App
    team: Team
    url: str  # where browsers reach it
    feed: Feed
    previews: Previews
    throttle: Throttle = field(default_factory=Throttle)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def cookie(self) -> str:
        """Cookies ignore ports, so two servers on one machine need two names."""
        return "__Host-mutirao" if self.url.startswith("https:") else f"mutirao-{fingerprint(self.url)[:6]}"
