"""What shops, trackers and public data sets call their columns.

Patterns match a name without its case and punctuation. A later pattern of a role counts only when no earlier one
matches, so a new name goes last, where it cannot change the column that an existing log is read by.
"""

_ID = "(id|no|nr|num|number|code|key|uuid)?"
_OCCASION = "(event|order|invoice|purchase|transaction|interaction|click|view|visit|rating|review|sale|unix|unixreview)"
_AMOUNT = "(quantity|qty|units)"
_UNDONE = "(refunded|returned|cancell?ed|refund|return)"

USUAL = {
    "user": (
        f"(user|customer|cust|visitor|client|member|shopper|buyer|reviewer){_ID}|uid",
        "username|accountid|profileid|personid|userpseudoid",
        "customeruser|domainuserid|anonymousid|fullvisitorid|distinctid|steamid|msno|usersha1?",
        "(customer|user|buyer)?email(address)?",
        "billingemail|emailbilling|networkuserid",
    ),
    "item": (
        f"(item|product|article|movie|book|sku){_ID}|stockcode|productsku|itemsku|asin|isbn|iid",
        "(track|song|video|content|game|listing|business|artist|variant)id",
        "(lineitem|variant|ti)sku|lineitem(product|variant)id|parentasin|aid|(anime|news|recipe|venue|offer)id",
    ),
    "timestamp": (
        "unix(review)?time(stamp)?",
        f"{_OCCASION}?(timestamp|datetime|ts)(utc|ms)?|{_OCCASION}time|epoch",
        f"{_OCCASION}date|(created|occurred|ordered|purchased|clicked|viewed|rated)(at|on)|date|time",
        "day|dt",
        "derivedtstamp|tdat|datecreatedgmt|postdategmt|orderpurchasetimestamp|(event|transaction|order)dt",
        "collectortstamp|date(created|added|ordered|placed)|postdate|processedat|originaltimestamp|timems",
        "dvcecreatedtstamp|paidat|datepaid|sentat",
    ),
    "rating": ("(book|movie|star|user)?rating|stars", "overall|(review|product|item)(rating|score|stars)|ratingvalue"),
    "quantity": ("(order|item)?(quantity|qty)(ordered)?", f"(lineitem|product|ti|ordered)?{_AMOUNT}(sold|purchased)?"),
    "refunded": (f"(lineitem|item)?({_AMOUNT}{_UNDONE}|{_UNDONE}{_AMOUNT})",),
    "event": ("(event|action|behaviou?r|interaction)(type)?|eventname", "(feedback|activity)type|seaction|actionname"),
}
# Beside the item inside a list of events, these short names leave no doubt.
USUAL_IN_A_LIST = {"event": ("type",)}
# Not chosen, as they seldom outlast a visit, but offered when the chosen user column is mostly empty.
WEAK_USERS = "(user)?session(id)?|(device|cookie|browser)id|domainsessionid"
# In these columns, the user 0 is a guest.
ZERO_IS_A_GUEST = "customeruser"
# The column by which an order export groups its lines.
ORDER_KEYS = f"name|(order|invoice|receipt)(name|{_ID})|incrementid"

# Words in the name of an unused column that suggest a role for it.
SUGGESTIVE_WORDS = {
    "timestamp": "time|timestamp|tstamp|datetime|date|dat|ts|dt|day|epoch|when|at",
    "rating": "rating|ratings|rated|stars?|score|grade|liked?|disliked?|thumbs?|vote|recommended",
    "quantity": "quantity|qty|units|pieces|pcs",
    "refunded": "refund|refunded|refunds|returned|returns?|cancel|cancell?ed|cancellation",
    "event": "event|action|behaviou?r|activity|feedback|interaction",
}
# Nobody has one of these as an id.
CERTAIN_PLACEHOLDERS = ("\\N", "NULL", "(null)", "N/A", "#N/A", "<NA>", "undefined", "(not set)")
# Spellings of "no id", in lower case. Some could be a name or a code.
PLACEHOLDERS = (
    *("null", "(null)", "\\n", "na", "n/a", "#n/a", "<na>", "nan", "none", "nil", "undefined", "(not set)", "-"),
    *("guest", "anonymous", "unknown", "00000000-0000-0000-0000-000000000000"),
)
