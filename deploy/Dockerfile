# 'make image' builds the image with no Docker, and a test compares it with the last stage here.
# From the top of the repository:
#   docker build -f deploy/Dockerfile --build-arg VERSION=0.2.0 -t registry.example/credbroker:0.2.0 .
FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=unknown
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/ /usr/local/bin/
COPY --from=build /src/LICENSE /
COPY --from=build --chown=65532:65532 /empty /var/lib/credbroker
COPY --from=build --chown=65532:65532 /empty /tmp
ENV PATH=/usr/local/bin STATE_DIRECTORY=/var/lib/credbroker
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["credbroker"]
