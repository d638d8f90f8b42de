FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package ampfuse-cli

# This base holds the C library and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/ampfuse /usr/local/bin/ampfuse
# An ampfuse.yaml that is mounted here is found by itself.
WORKDIR /etc/ampfuse
# A number, because Kubernetes cannot check a name against runAsNonRoot.
USER 65532:65532
EXPOSE 3129 9129 9130
ENTRYPOINT ["/usr/local/bin/ampfuse"]
CMD ["run"]
