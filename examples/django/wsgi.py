"""What gunicorn serves."""
# mypy: disable-error-code="import"

import gc

from django.core.wsgi import get_wsgi_application
from django.urls import reverse

application = get_wsgi_application()
# This imports the views before gunicorn forks, not once in each worker.
reverse("products")
# Otherwise each worker copies and scans all of that when it exits.
gc.freeze()
