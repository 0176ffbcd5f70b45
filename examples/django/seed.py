"""Creates the tables and fills them, with the same rows each time."""
# mypy: disable-error-code="import"

import random
from datetime import datetime, timedelta, timezone

import django
from django.core.management import call_command
from django.db import connection

# journey.toml knows these numbers, the password, and some of the words.
CUSTOMERS = range(1, 501)
PRODUCTS = range(1, 1001)
MATERIALS = "oak steel linen copper wool glass bamboo leather".split()
THINGS = "lamp chair kettle shelf basket clock mirror stool tray vase".split()
WORDS = """sturdy light plain warm smooth small wide fine solid bright made
    for with every daily use home garden kitchen finish lasts years""".split()

rng = random.Random(1)


def text(words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def date() -> datetime:
    start = datetime(2024, 1, 1, tzinfo=timezone.utc)
    return start + timedelta(minutes=rng.randrange(500_000))


def seed_customers() -> None:
    from django.contrib.auth.hashers import make_password
    from django.contrib.auth.models import User

    password = make_password("password", salt="corewiseexamplesaltvalue")
    User.objects.bulk_create(
        User(username=f"customer{n}", password=password, date_joined=date())
        for n in CUSTOMERS)


def seed_shop() -> None:
    from models import BasketLine, Category, Order, OrderLine, Product, Review

    with connection.schema_editor() as editor:
        for model in Category, Product, Review, Order, OrderLine, BasketLine:
            editor.create_model(model)
    categories = Category.objects.bulk_create(
        Category(name=thing) for thing in THINGS)
    Product.objects.bulk_create(Product(
        category=(category := rng.choice(categories)),
        name=f"{rng.choice(MATERIALS).capitalize()} {category.name} {n}",
        description=text(60),
        price=rng.randrange(500, 20_000) / 100,
    ) for n in PRODUCTS)
    Review.objects.bulk_create(Review(
        product_id=n, author_id=rng.choice(CUSTOMERS),
        stars=rng.randint(1, 5), text=text(30), written=date(),
    ) for n in PRODUCTS for _ in range(rng.randint(10, 30)))
    orders = Order.objects.bulk_create(
        Order(customer_id=n, placed=date())
        for n in CUSTOMERS for _ in range(10))
    OrderLine.objects.bulk_create(OrderLine(
        order=order, product_id=n, quantity=rng.randint(1, 3),
    ) for order in orders for n in rng.sample(PRODUCTS, 3))
    BasketLine.objects.bulk_create(
        BasketLine(customer_id=n, product_id=rng.choice(PRODUCTS), quantity=1)
        for n in CUSTOMERS for _ in range(BasketLine.MAX_PER_CUSTOMER))


if __name__ == "__main__":
    # Models can be imported only after this.
    django.setup()
    call_command("migrate", verbosity=0)
    seed_customers()
    seed_shop()
    connection.cursor().execute("VACUUM FREEZE ANALYZE")
