# Gates a llama.cpp commit on each GPU, in shards. To use it in your own repository, name your runners in `gpu`, commit
# a baseline for each, and install conform instead of building it.
name: GPU conformance

on:
  workflow_dispatch:
    inputs:
      llama:
        description: The llama.cpp commit, tag or branch to test
        default: master

permissions:
  contents: read

jobs:
  # Every shard must test the same files, so each GPU's build is made once.
  build:
    strategy:
      fail-fast: false
      matrix:
        gpu: &gpus
          - { runner: rtx-4090, device: RTX 4090, target: "ggml:CUDA0", cmake: -DGGML_CUDA=ON }
          - { runner: rx-7900, device: RX 7900, target: "ggml:Vulkan0", cmake: -DGGML_VULKAN=ON }
    runs-on: [self-hosted, "${{ matrix.gpu.runner }}"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/checkout@v5
        with:
          repository: ggml-org/llama.cpp
          ref: ${{ inputs.llama }}
          path: llama.cpp
      - name: Build conform and ggml
        env:
          OPTION: ${{ matrix.gpu.cmake }}
        run: |
          cargo build --release --locked
          cmake -S llama.cpp -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON "$OPTION"
          cmake --build build --target ggml --parallel "$(nproc)"
          tar -cf built.tar target/release/conform build/bin
      - uses: actions/upload-artifact@v4
        with:
          name: built-${{ matrix.gpu.runner }}
          path: built.tar

  run:
    needs: build
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        gpu: *gpus
        shard: [1, 2, 3, 4]
    runs-on: [self-hosted, "${{ matrix.gpu.runner }}"]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: built-${{ matrix.gpu.runner }}
      - name: Run one shard
        env:
          TARGET: ${{ matrix.gpu.target }}
          DEVICE: ${{ matrix.gpu.device }}
          SHARD: ${{ matrix.shard }}
        # Findings give exit code 1, and are judged once the shards are merged.
        run: |
          tar -xf built.tar
          target/release/conform run --backend "$TARGET" --lib build --expect-device "$DEVICE" \
            --shard "$SHARD/4" --json "shard-$SHARD.json" || [ $? = 1 ]
      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: shard-${{ matrix.gpu.runner }}-${{ matrix.shard }}
          path: shard-*.json

  gate:
    needs: run
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        gpu: *gpus
    runs-on: [self-hosted, "${{ matrix.gpu.runner }}"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: "{built-${{ matrix.gpu.runner }},shard-${{ matrix.gpu.runner }}-*}"
          merge-multiple: true
      - name: Merge the shards, and hold them against the baseline
        env:
          BASELINE: ci/baselines/${{ matrix.gpu.runner }}.toml
        # A new GPU has no baseline, and is red until one is made from its report.json.
        run: |
          tar -xf built.tar
          [ -f "$BASELINE" ] || BASELINE=/dev/null
          target/release/conform merge shard-*.json --baseline "$BASELINE" \
            --json report.json --junit report.xml --html report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: report-${{ matrix.gpu.runner }}
          path: report.*
