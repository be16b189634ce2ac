# Images of Weir that run as no root: see docs/install.md.
ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
WORKDIR /weir
COPY tools/packages.sh tools/
RUN tools/packages.sh package
COPY . .
RUN make package

# Debian with the package installed, on which to add the commands that a sink runs.
FROM $BASE AS debian
RUN --mount=from=build,source=/weir/build,target=/build \
    apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends \
        /build/weir_*.deb ca-certificates \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/weir --skel /dev/null weir
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/weir
ENTRYPOINT ["weir"]
CMD ["run"]

# Only the program, a shell, their libraries, and what those read.
FROM debian AS pick
USER 0
RUN mkdir -p /small/tmp && chmod 1777 /small/tmp \
    && cp --parents --dereference --recursive --target-directory /small \
        /usr/bin/weir /bin/sh $(ldd /usr/bin/weir | grep -o '/[^ ]*') \
        /etc/passwd /etc/group /etc/ssl/certs/ca-certificates.crt /usr/lib/ssl/cert.pem \
        /usr/lib/locale/C.utf8 /usr/lib/*/gconv \
    && install -d -o weir -g weir /small/var/lib/weir

FROM scratch
COPY --from=pick /small /
ENV PATH=/usr/bin:/bin
USER 10001
WORKDIR /var/lib/weir
ENTRYPOINT ["weir"]
CMD ["run"]
