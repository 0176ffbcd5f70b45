"""The settings. A stack has no subfolders, so this is also the app."""

import os
from pathlib import Path

# The key and the passwords are public, so keep real data out of here.
SECRET_KEY = "corewise-example"
# Logins are not measured, and with the default hasher each would take a core
# for a tenth of a second or more. Never use this one for real passwords.
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "views"
LOGIN_URL = "/login"
LOGIN_REDIRECT_URL = "/account"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "shop",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [{
    "BACKEND": "django.template.backends.django.DjangoTemplates",
    "DIRS": [Path(__file__).parent],
    "OPTIONS": {
        "context_processors": ["django.contrib.auth.context_processors.auth"],
    },
}]
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql",
    "HOST": os.environ["PGHOST"],
    "PORT": 5432,
    "NAME": "postgres",
    "USER": "shop",
    "CONN_MAX_AGE": None,
}}
# Without this, the cause of a status 500 is only sent by mail.
LOGGING = {
    "version": 1,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "loggers": {"django": {"handlers": ["stderr"], "level": "ERROR"}},
}
