# The shop and its seeded database, from Debian's packages. compose.yaml runs each in a container of its own.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gunicorn postgresql python3-django python3-psycopg2 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /shop
COPY prepare shop.py models.py seed.py ./
RUN mkdir /database && ./prepare /database && rm -rf /var/cache/corewise \
    && echo 'host all shop samenet trust' >>/database/data/pg_hba.conf
COPY start *.py *.html ./
ENV DJANGO_SETTINGS_MODULE=shop PGUSER=shop PGDATABASE=postgres
USER nobody
EXPOSE 8000
CMD ["./start"]
