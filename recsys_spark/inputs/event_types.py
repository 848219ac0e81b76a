"""What an event type means, however it is spelt: `remove_from_cart`, `Product Removed`, `removeFromCart`."""

import re
from enum import IntEnum

from recsys_spark.inputs.columns import plain


class Kind(IntEnum):
    IGNORED = 0
    VIEW = 1
    ADD = 2  # To a cart or a wish list.
    OTHER = 3
    PURCHASE = 4
    REMOVAL = 5  # From a cart or a wish list.
    REFUND = 6  # Also a return or a cancellation.
    DISLIKE = 7

    @property
    def takes_back(self) -> bool:
        return self >= Kind.REMOVAL


_REFUND = "refund|return(?!ing)|cancel|chargeback|creditmemo|creditnote|^void|voided|^rma|retour|storn"
# The first match decides.
_PATTERNS = (
    (Kind.OTHER, f"({_REFUND}).*(cancel|denied|declined|rejected|failed)|cancel.*(return|refund)|partial|undislike"),
    (Kind.VIEW, f"({_REFUND}).*(policy|page|info)|view.*({_REFUND})"),
    (Kind.REFUND, _REFUND),
    (Kind.DISLIKE, "dislik|unlike|thumbs?down|downvote|notinterested|^hide|hidden$"),
    (Kind.REMOVAL, "remov|delet|^(rm|del)(from)?(cart|basket)|uncart|unfav|unsave|unwish|unstar"),
    (Kind.VIEW, "(?<!re)view|preview|click|impression|^read$|detail|^pv$|visit|open|select|browse|search|scroll"),
    (Kind.PURCHASE, "purchas|order|transaction|^buy|bought|^sale$|^sold$|^paid$|checkoutcomplete|completepayment"),
    (Kind.OTHER, "checkout|payment|shipping"),
    (Kind.ADD, "add|cart|basket|wish|fav|save"),
)


def kind_of(event_type: str) -> Kind:
    """
    >>> kind_of("Order Cancelled").name, kind_of("returning_visit").name
    ('REFUND', 'VIEW')
    """
    spelt = plain(event_type)
    return next((kind for kind, pattern in _PATTERNS if re.search(pattern, spelt)), Kind.OTHER)
