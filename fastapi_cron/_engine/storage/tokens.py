"""Tokens: the version marks that fence every write of a run.

A store accepts a write only if the row still has the token that the writer expects. Every write that changes a run
changes its token, so a writer with an outdated copy is refused.
"""

import re
from functools import lru_cache
from typing import NamedTuple

_PARTS = re.compile(r"(?P<claim_id>.*?)(\+\d+)?(\^(?P<wakes>\d+))?(?P<ending>~)?(?P<cancel>!)?", re.DOTALL)
_MARKS = frozenset("+^~!")


class Token(NamedTuple):
    """A token and its parts. A running run's is `node:serial`, then `+revision`, `^wakes`, `~` and `!` as needed."""

    text: str
    claim_id: str
    """The same for every write under one claim."""
    ending: bool = False
    """The run's ending has been decided and is saved in its body, but has not been completed."""
    cancel: bool = False
    """Someone has asked the run's node to cancel it."""
    wakes: int = 0
    """How often the run, a workflow, has been woken since its node last wrote it."""

    @classmethod
    def of(cls, claim_id: str, revision: int, *, ending: bool, cancel: bool) -> "Token":
        """The token for a further write under a claim."""
        flags = ("~" if ending else "") + ("!" if cancel else "")
        # The revision wraps around, so that a token always fits in 64 characters.
        return cls(f"{claim_id}+{revision % 1_000_000}{flags}", claim_id, ending, cancel)

    @property
    def node_id(self) -> str:
        """The node that made the claim."""
        return self.claim_id.rpartition(":")[0]

    @property
    def final(self) -> "Token":
        """The token for the write that ends the claim. It never varies, so the store recognises a repeat."""
        return read_token(f"{self.claim_id}.")

    def with_cancel(self) -> "Token":
        """This token with a request to cancel."""
        return self if self.cancel else read_token(f"{self.text}!")

    def with_wake(self) -> "Token":
        """This token with one more wake. The run's node then cannot put the run to wait without noticing."""
        stem = self.text.rstrip("~!")
        flags = self.text[len(stem) :]
        return read_token(f"{stem.partition('^')[0]}^{self.wakes % 999 + 1}{flags}")


@lru_cache(maxsize=256)
def read_token(text: str) -> Token:
    """The token that a row's text stands for."""
    if _MARKS.isdisjoint(text):
        return Token(text, text)
    parts = _PARTS.fullmatch(text)
    assert parts, "the pattern matches any text"
    return Token(text, parts["claim_id"], bool(parts["ending"]), bool(parts["cancel"]), int(parts["wakes"] or 0))


NEW = read_token("new")
"""The token of a run that nobody has claimed yet."""
