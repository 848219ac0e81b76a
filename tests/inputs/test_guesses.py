"""The readings that need no Spark: ids, event types, rating scales and the names of columns."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_spark.errors import InputError
from recsys_spark.histories.ratings import least_rating, settle_scale
from recsys_spark.histories.settings import FeedbackSettings
from recsys_spark.inputs.columns import ColumnFinder, Header
from recsys_spark.inputs.event_types import kind_of
from recsys_spark.inputs.ids import canonical, spellings
from recsys_spark.inputs.parsing.values import as_integer_id, canonical_text

IDS = ["42", "0042", "+42", "-42", "42.0", "42.00", "0042.0", "42.5", "4.2.0", "a.0", "42.", str(2**63), str(2**63 - 1)]


def test_spark_and_python_agree_on_canonical_ids(spark):
    frame = spark.createDataFrame([(text,) for text in IDS], "id string")
    found = frame.select(canonical_text(frame["id"]), as_integer_id(frame["id"]).cast("string")).collect()
    assert list(map(tuple, found)) == [(canonical(text, False), canonical(text, True)) for text in IDS]


@given(st.from_regex(r" ?[+-]?\d{0,3}(\.0{0,3}\d?)?x?", fullmatch=True), st.booleans())
def test_every_spelling_has_the_same_canonical_form(text, are_integers):
    assert {canonical(one, are_integers) for one in spellings(text, are_integers)} <= {canonical(text, are_integers)}
    assert are_integers or not text.strip() or text.strip() in spellings(text, are_integers)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("REMOVAL", "remove_from_cart, Product Removed, removeFromCart, cart-remove, Product Removed from Wishlist"),
        ("REFUND", "refund, Order Refunded, order_cancelled, CANCELED, returned, wc-cancelled, chargeback"),
        ("DISLIKE", "dislike, thumbs_down, Not Interested, unlike"),
        ("PURCHASE", "purchase, Order Completed, transaction, buy"),
        ("ADD", "addtocart, Product Added, cart, add_to_wishlist"),
        ("VIEW", "view_item, view_cart, Product Clicked, pv, returning_visit, view_return_policy"),
        ("OTHER", "like, Product Reviewed, begin_checkout, add_payment_info, refund_denied, partially_refunded"),
    ],
)
def test_event_types_are_known_however_they_are_spelt(kind, names):
    assert {name: kind_of(name).name for name in names.split(", ")} == dict.fromkeys(names.split(", "), kind)


@pytest.mark.parametrize(
    ("ratings", "least"),
    [
        ({1: 50, 3: 200, 5: 300, 999: 1, -1: 1, 0: 1}, 2.75),
        ({0: 10, 1: 20, 3: 200, 5: 300}, 2.75),
        ({-1: 40, 1: 60}, 0),
        ({0: 900, 1: 100}, 0.5),
        (dict.fromkeys(range(1, 11), 50), 5.5),
        ({2: 50}, None),
    ],
)
def test_scales_that_need_no_setting(ratings, least):
    settle_scale(ratings, ratings, FeedbackSettings(), None)
    assert least_rating(ratings, FeedbackSettings()) == least


@pytest.mark.parametrize(
    ("ratings", "line"),
    [
        ({-1: 200, 5: 50, 8: 500, 10: 250}, "feedback.unrated = [-1]"),
        ({0: 600, 1: 10, 4: 200, 5: 190}, "feedback.unrated = [0]"),
        ({1: 500, 2: 200, 3: 100, 9: 30, 70: 20}, 'feedback.min_rating = "none"'),
        ({1: 500, 300: 200}, 'feedback.min_rating = "none"'),
    ],
)
def test_scales_that_would_be_a_guess(ratings, line):
    with pytest.raises(InputError) as stop:
        settle_scale(ratings, ratings, FeedbackSettings(), None)
    assert str(stop.value).endswith(line)


@pytest.mark.parametrize(
    "names",
    [
        "USER_ID ITEM_ID TIMESTAMP EVENT_TYPE",
        "domain_userid ti_sku derived_tstamp event",
        "anonymous_id product_id original_timestamp event",
        "customer_user product_id post_date_gmt action",
        "user_id parent_asin timestamp behavior_type",
    ],
)
def test_the_usual_names_of_trackers_and_shops(names):
    roles = ("user", "item", "timestamp", "event")
    header = Header([*names.split(), "price", "session_id"])
    assert ColumnFinder(dict.fromkeys(roles), "input").choose(header, "") == {role: [n] for n, role in enumerate(roles)}
