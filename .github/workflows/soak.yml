name: Soak

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  soak:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        test: [links, cluster, group, slow, matrix]
        server: [v2.15.3, v2.10.27]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
      - run: .ci/soak "$TEST" "$GITHUB_RUN_NUMBER"
        env:
          TEST: ${{ matrix.test }}
          NATS_SERVER_VERSION: ${{ matrix.server }}
