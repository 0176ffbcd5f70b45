"""The shop's pages and their URLs."""
# mypy: allow-subclassing-any, allow-untyped-decorators
# mypy: disable-error-code="import"

from django import forms
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Avg, Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import path, reverse
from django.views.decorators.http import require_POST

from models import BasketLine, Product


class BasketForm(forms.Form):
    quantity = forms.IntegerField(min_value=1, max_value=99, initial=1)


def products(request: HttpRequest) -> HttpResponse:
    pages = Paginator(Product.objects.order_by("id"), 40)
    page = pages.get_page(request.GET.get("page"))
    # An N+1 query on purpose: each product fetches its rating here, and its
    # category in the template.
    for item in page:
        item.rating = item.reviews.aggregate(
            stars=Avg("stars"), count=Count("id"))
    return render(request, "products.html", {"page": page})


def product(request: HttpRequest, number: int) -> HttpResponse:
    item = get_object_or_404(
        Product.objects.select_related("category"), id=number)
    return render(request, "product.html", {
        "product": item,
        "reviews": item.reviews.select_related("author").order_by("-written"),
        "related": item.category.product_set.order_by("id")[:8],
        "form": BasketForm(),
    })


def search(request: HttpRequest) -> HttpResponse:
    words = request.GET.get("q", "").replace("\0", "")
    found = Product.objects.select_related("category").filter(
        Q(name__icontains=words) | Q(description__icontains=words))
    return render(request, "search.html", {
        "words": words,
        "products": found.order_by("price", "id")[:40],
    })


@login_required
def account(request: HttpRequest) -> HttpResponse:
    user = request.user
    orders = user.orders.prefetch_related("lines__product")
    return render(request, "account.html", {
        "basket": user.basket.select_related("product").order_by("-id"),
        "orders": orders.order_by("-placed"),
    })


@login_required
@require_POST
@transaction.atomic
def add_to_basket(request: HttpRequest, number: int) -> HttpResponse:
    form = BasketForm(request.POST)
    if not form.is_valid():
        return HttpResponse(form.errors.as_ul(), status=400)
    basket = request.user.basket
    basket.create(
        product=get_object_or_404(Product, id=number), **form.cleaned_data)
    oldest = basket.order_by("-id")[BasketLine.MAX_PER_CUSTOMER:]
    basket.filter(id__in=oldest).delete()
    return HttpResponse(status=303, headers={"Location": reverse("account")})


urlpatterns = [
    path("", products, name="products"),
    path("products/<int:number>", product, name="product"),
    path("products/<int:number>/basket", add_to_basket, name="add_to_basket"),
    path("search", search, name="search"),
    path("account", account, name="account"),
    path("login", LoginView.as_view(template_name="login.html"), name="login"),
]
