# An image for pods that generate load or run a stack. From the repository's root, with docker or podman:
#
#     scripts/package
#     docker build --file deploy/kubernetes/Dockerfile --tag corewise target/packages
#
# Install the same package where you run corewise. Any other build first copies itself into each pod.

FROM docker.io/library/debian:trixie-slim
ARG PACKAGES="lighttpd nginx php-fpm"
COPY corewise_*.deb /tmp/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends /tmp/corewise_*.deb ca-certificates tini $PACKAGES \
    && rm -rf /tmp/corewise_*.deb /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 corewise
USER 1000
WORKDIR /home/corewise
# The pod only waits: each run starts its agent with kubectl exec.
ENTRYPOINT ["tini", "--"]
CMD ["sleep", "infinity"]
