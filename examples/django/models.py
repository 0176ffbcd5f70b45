"""The shop's tables."""
# mypy: disable-error-code="import", allow-subclassing-any

from django.contrib.auth.models import User
from django.db import models


class Model(models.Model):
    class Meta:
        abstract = True
        app_label = "shop"


class Category(Model):
    name = models.CharField(max_length=40)


class Product(Model):
    category = models.ForeignKey(Category, models.PROTECT)
    name = models.CharField(max_length=80)
    description = models.TextField()
    price = models.DecimalField(max_digits=8, decimal_places=2)


class Review(Model):
    product = models.ForeignKey(Product, models.CASCADE, "reviews")
    author = models.ForeignKey(User, models.CASCADE)
    stars = models.PositiveSmallIntegerField()
    text = models.TextField()
    written = models.DateTimeField()


class Order(Model):
    customer = models.ForeignKey(User, models.PROTECT, "orders")
    placed = models.DateTimeField()


class OrderLine(Model):
    order = models.ForeignKey(Order, models.CASCADE, "lines")
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveSmallIntegerField()


class BasketLine(Model):
    # A full basket drops its oldest line, so the table does not grow.
    MAX_PER_CUSTOMER = 5

    customer = models.ForeignKey(User, models.CASCADE, "basket")
    product = models.ForeignKey(Product, models.CASCADE)
    quantity = models.PositiveSmallIntegerField()
