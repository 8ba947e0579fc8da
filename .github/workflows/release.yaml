# A tag such as v0.1.0 drafts a release with all packages.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.100"
jobs:
  linux:
    runs-on: ubuntu-24.04
    # Its glibc gives an agent that starts on 2.34, which scripts/package checks.
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v6
      - name: The tag is the version in Cargo.toml
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: apt-get update && apt-get install -y --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - run: rustup toolchain install --profile minimal --target aarch64-unknown-linux-gnu "$RUSTUP_TOOLCHAIN"
      - run: scripts/package
      - uses: actions/upload-artifact@v6
        with: {name: agents, path: target/agents}
      - uses: actions/upload-artifact@v6
        with: {name: package-linux, path: target/package/windlass*}
  macos:
    needs: linux
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with: {name: agents, path: target/agents}
      - run: rustup toolchain install --profile minimal --target x86_64-apple-darwin "$RUSTUP_TOOLCHAIN"
      - run: scripts/package
      - uses: actions/upload-artifact@v6
        with: {name: package-macos, path: target/package/windlass*}
  draft:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with: {pattern: package-*, merge-multiple: true}
      - run: sha256sum windlass* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
