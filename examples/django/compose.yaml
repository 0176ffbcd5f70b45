# First build the image: docker build --tag shop examples/django
services:
  app:
    image: shop
    command: [./start, app]
    environment:
      PGHOST: database
      WORKERS: ${WORKERS:-1}
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      database: {condition: service_healthy}

  database:
    image: shop
    command: [./start, database]
    environment:
      PGHOST: /tmp
    healthcheck:
      test: [CMD, pg_isready, --quiet]
      interval: 5s
