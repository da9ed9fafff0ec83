name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PROJECT_URL: ${{ github.server_url }}/${{ github.repository }}

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  # These two run the build scripts of every crate, so they get no right to publish or to sign.
  build-macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build and try the binary
        run: |
          owner=$(tr '[:upper:]' '[:lower:]' <<<"$GITHUB_REPOSITORY_OWNER")
          scripts/build-macos "ghcr.io/$owner/kubelet-certs"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.runner }}
          path: dist/macos
          if-no-files-found: error

  build:
    needs: build-macos
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # scripts/check-release makes namespaces.
      options: --privileged
    outputs:
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: macos-*
          merge-multiple: true
          path: dist/macos
      - name: Prepare the container
        run: |
          # These belong to the runner's user, whom git and a user namespace take for a stranger.
          chown -R 0:0 . "$HOME"
          dpkg --add-architecture arm64
          apt-get update -qq
          apt-get install -qq --no-install-recommends crossbuild-essential-arm64 libc6-dev libc6-dev:arm64 \
            iproute2 jq qemu-user-static rpm
      - name: Name the owner's registry
        id: names
        run: echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
      - name: Build and try the release
        env:
          REGISTRY: ${{ steps.names.outputs.registry }}
        run: |
          scripts/release-notes "$GITHUB_REF_NAME" >notes.md
          scripts/release --image "$REGISTRY/kubelet-certs" --url "$PROJECT_URL" --macos dist/macos
          scripts/check-release
          mkdir upload
          mv dist/release notes.md upload
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release
          path: upload
          if-no-files-found: error

  publish:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
      # cosign signs with this workflow's identity, so there is no key to keep.
      id-token: write
    env:
      REGISTRY: ${{ needs.build.outputs.registry }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        id: tools
        with:
          init-shell: none
          environment-name: publish
          create-args: --channel conda-forge cosign=3.0.4 crane=0.21.6 kubernetes-helm
      - name: Put the tools on the PATH
        env:
          TOOLS: ${{ steps.tools.outputs.environment-path }}
        run: echo "$TOOLS/bin" >>"$GITHUB_PATH"
      - name: Push and sign the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          crane auth login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          mkdir layout
          tar -xf "release/kubelet-certs-$version-image.tar" -C layout
          image=$(crane push layout "$REGISTRY/kubelet-certs:$version")
          cosign sign --yes --recursive "$image"
          helm push "release/kubelet-certs-$version.tgz" "oci://$REGISTRY/charts"
          chart=$(crane digest --full-ref "$REGISTRY/charts/kubelet-certs:$version")
          cosign sign --yes "$chart"
      # Last, so that no binary can be downloaded before its image can be pulled.
      - name: Sign the checksums and publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle release/SHA256SUMS.sigstore.json release/SHA256SUMS
          is_prerelease=false
          [[ $GITHUB_REF_NAME != *-* ]] || is_prerelease=true
          gh release create "$GITHUB_REF_NAME" release/* --repo "$GITHUB_REPOSITORY" --verify-tag \
            --title "$GITHUB_REF_NAME" --notes-file notes.md --prerelease="$is_prerelease"
