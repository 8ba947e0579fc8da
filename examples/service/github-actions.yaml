# As .github/workflows/cluster.yaml beside your cluster.yaml: each push to main is applied. No controller runs in between.
# The runners must reach the database, and port 7443 of the nodes.
name: cluster
on:
  push:
    branches: [main]
permissions:
  contents: read
# Windlass has runs take turns anyway. This also keeps an older file from being applied after a newer one.
concurrency: cluster
jobs:
  apply:
    runs-on: ubuntu-24.04
    environment: production
    steps:
      - uses: actions/checkout@v6
      - name: Install windlass
        env:
          URL: ${{ vars.WINDLASS_DEB_URL }}
          SHA256: ${{ vars.WINDLASS_DEB_SHA256 }}
        run: |
          curl -fsSL -o windlass.deb "$URL"
          echo "$SHA256  windlass.deb" | sha256sum --check
          sudo dpkg --install windlass.deb
      - run: windlass apply -f cluster.yaml --yes
        env:
          WINDLASS_DATABASE: ${{ secrets.WINDLASS_DATABASE }}
          WINDLASS_SEAL_KEY: ${{ secrets.WINDLASS_SEAL_KEY }}
