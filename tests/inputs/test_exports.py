"""The layouts of real exports, in small invented files."""

import re
from pathlib import Path

import pytest
import tomli

from tests.helpers import command
from tests.nights import day, pasted

EXPORTS = Path(__file__).parents[1] / "exports"
PAGE = (Path(__file__).parents[2] / "docs/input.md").read_text()
LASTFM = {"input__columns": '["user","timestamp","artist_mbid","artist","item","track"]'}
SHOPIFY = {"input__user": "Email", "input__item": "Lineitem sku"}
MIND = {"input__columns": '["impression","user","time","history","impressions"]'}
BX = {"input__encoding": "latin-1"}


@pytest.mark.parametrize(
    ("path", "settings", "users", "interactions"),
    [
        ("amazon-overall", {"input__timestamp": "unixReviewTime"}, 6, 15),
        ("gorse-dislike", {}, 6, 18),
        ("recbole-header", {}, 6, 15),
        ("rees46-cart-removal", {}, 6, 17),
        ("ga4-items-array", {"input__user": "user_pseudo_id", "input__item": "items.item_id"}, 6, 18),
        ("shopify-status-first-row", SHOPIFY | {"input__filter": "`Financial Status` = 'paid'"}, 5, 15),
        ("shopify-email-first-row", SHOPIFY | {"input__basket": "Name"}, 6, 18),
        ("goodreads-dates", {"input__timestamp": "date_added"}, 6, 18),
    ],
)
def test_exports_that_are_read_as_they_are(site, path, settings, users, interactions):
    summary = site.ingest(input=EXPORTS / path, **settings).json
    assert (summary["users"], summary["interactions"]) == (users, interactions)
    assert summary["newest_event"].startswith("2025-03")
    if path == "gorse-dislike":
        assert site.histories()["u1"] == ["i1", "i2", "i3"]
    if path == "goodreads-dates":
        assert summary["newest_event"] == "2025-03-27T21:05:09Z"


def test_a_cutoff_applies_to_a_date_under_another_name(site):
    summary = site.ingest("--as-of", "2025-03-15", input=EXPORTS / "as-of-ignored-without-times").json
    assert (summary["users"], summary["interactions"]) == (2, 5)


def test_lists_inside_lists_take_their_time_from_around_them(site):
    lines = '[{"sku": "a", "qty": 1, "price": 0.5}, {"sku": "b", "qty": 2, "price": 0}]'
    site.write("log.json", f'{{"user": 1, "orders": [{{"date": "2026-01-01", "lines": {lines}}}, {{"lines": []}}]}}')
    summary = site.ingest(input__item="orders.lines.sku", input__filter="orders.lines.price > 0").json
    assert site.stored(("item", "timestamp", "quantity")) == {("a", "2026-01-01 00:00:00", "1.0"): 1}
    assert summary["rejected"] == {"filtered out": 2}


def test_guests_who_share_the_id_0(site):
    site.write("log.csv", [(user, item) for user in (*range(1, 7), *[0] * 4) for item in "ABC"], "customer_id,sku")
    assert site.ingest(*pasted(site.stops("the user 0"))).json["users"] == 6


def test_an_item_with_two_paths(site):
    paths = '["properties.product_id", "properties.products.product_id"]'
    assert site.ingest(input=EXPORTS / "segment-product-removed", input__item=paths).status == 0
    assert site.histories()["u1"] == ["P1", "P2"] and {"P7", "P8"} <= set(site.histories()["u2"])


@pytest.mark.parametrize(
    ("path", "settings", "causes", "users", "interactions"),
    [
        ("als-counts-as-rating", {}, ["look like counts"], 6, 18),
        ("zero-means-unrated/goodreads_interactions.csv", {}, ["no rating"], 6, 18),
        ("zero-means-unrated/BX-Book-Ratings.csv", BX, ["no rating"], 6, 18),
        ("events-name-not-in-log", {"feedback__events": "{view=0.2,addtocart=0.5,purchase=1}"}, ["transaction"], 6, 18),
        ("ga4-user-id", {}, ["'user_id' is filled in 6 of 18", "'user_pseudo_id' in 18"], 6, 18),
        ("ga4-user-id-message", {}, ["'user_id' is filled in 3 of 18", "'user_pseudo_id' in 18"], 6, 18),
        ("segment-product-removed", {}, ["could be any of"], 6, 19),
        ("segment-product-removed", {"input__item": "properties.product_id"}, ["1 of 20 rows"], 6, 19),
        ("magento-null-guest", {"input__item": "product_id"}, ["the user NULL"], 6, 17),
        ("excel-rounded-ids", {}, ["7.41091E+12", "lost digits"], 2, None),
        ("mind-history-list", MIND | {"input__item": "history"}, ["several items"], 6, 18),
        ("lastfm-open-quote", LASTFM, ["line 4", "never closes"], 6, 18),
        ("lastfm-swallowed-row", LASTFM, ["line 4", "swallow"], 6, 18),
    ],
)
def test_exports_that_stop_with_a_line_that_works(site, path, settings, causes, users, interactions):
    way_out = pasted(site.stops(*causes, input=EXPORTS / path, **settings))
    given = [part for key, value in settings.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]
    summary = site.ingest(*given, *way_out, input=EXPORTS / path).json
    assert summary["users"] == users and interactions in (summary["interactions"], None)


def test_a_catalogue_with_backslash_escapes(site):
    folder = EXPORTS / "bx-books-backslash"
    options = BX | {
        "input": folder / "BX-Book-Ratings.csv",
        "items__path": folder / "BX-Books.csv",
        "feedback__unrated": 0,
    }
    assert site.run(*pasted(site.run(**options)), **options).status == 0
    titles = [row["title"] for row in site.command("show", "--user", "2").json["history"]]
    assert titles == ["Book 1", 'The "Odd" One', 'A "B"; C']


def recipe(heading):
    return re.search(rf"^### {heading}\n.*?```toml\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("heading", "path", "users", "interactions"),
    [
        ("Shopify", "shopify-status-first-row", 5, 15),
        ("Shopify", "shopify-email-first-row", 5, 15),
        ("An order's columns on its first line", "shopify-status-first-row", 5, 15),
        ("An order's columns on its first line", "shopify-email-first-row", 5, 15),
        ("WooCommerce", "woocommerce/wc_order_product_lookup.csv", 3, 4),
        ("GA4", "ga4-items-array", 6, 18),
        ("Segment", "segment-product-removed", 6, 19),
        ("A history in one cell", "mind-history-list", 6, 18),
        ("Order lines and their orders", "order-lines/lines.csv", 2, 3),
    ],
)
def test_the_recipes_of_the_docs(site, monkeypatch, heading, path, users, interactions):
    monkeypatch.chdir(EXPORTS / path.partition("/")[0])
    (site.folder / "recipe.toml").write_text(recipe(heading))
    summary = site.ingest("--config", site.folder / "recipe.toml", input=EXPORTS / path).json
    assert (summary["users"], summary["interactions"]) == (users, interactions)


def test_inspect_shows_the_funnel_stores_nothing_and_writes_settings_that_work(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    rows = [(*row, "refunded" if n == 3 else "paid", 1 + n % 5, "view") for n, row in enumerate(day(0))]
    site.write(
        "log.csv",
        [*rows, ("", "i1", rows[0][2], "paid", 5, "view"), (*rows[9][:3], "paid", 1, "Dislike")],
        "user,item,time,status,mark,event",
    )
    outcome = command("inspect", "--input", site.logs, "--output", "start.toml")
    pairs = len({row[:2] for row in rows})
    for line in (
        r"user +user \(text\), such as u\d+ \| ",
        "unused column +status could be the event",
        "unused column +mark could be the rating",
        "time span +2026-01-01 08:.* to 2026-01-01 17:",
        "event type +dislike: 1 rows, takes interest back",
        "rows +62 read, 61 kept; rejected: 1 no user",
        f"pairs +{pairs} distinct, {pairs - 1} count; removed: 1 taken back",
        r"heaviest items +i0 \(",
    ):
        assert re.search(f"^{line}", outcome.out, re.MULTILINE), outcome.out + outcome.err
    assert sorted(path.name for path in site.folder.iterdir()) == ["logs", "start.toml"]
    assert tomli.loads(Path("start.toml").read_text())["input"]["timestamp"] == "time"
    summary = site.ingest("--config", "start.toml").json
    assert (summary["interactions"], summary["unused_columns"]) == (pairs - 1, {"status": "event", "mark": "rating"})
