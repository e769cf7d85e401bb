# The twinring sidecar and its tools:
#
#   docker build --build-arg VERSION="$(git describe --tags --always)" -t twinring .
#
# The runtime image needs only CA certificates, for TLS, and a /tmp, for sweeps.
ARG GO_IMAGE=golang:1.26
ARG RUNTIME_IMAGE=gcr.io/distroless/static-debian12:nonroot

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.release=${VERSION}" -o /twinring ./cmd/twinring

FROM ${RUNTIME_IMAGE}
COPY --from=build /twinring /usr/local/bin/twinring
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/twinring"]
# On loopback, for the containers that share its network, as those of a pod do.
CMD ["proxy"]
