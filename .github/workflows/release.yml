# Builds conform for Linux, Windows and macOS, tries each binary, and on a version tag publishes them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The binary needs the glibc that it was built on, or a later one.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc }
          - { runner: macos-latest, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: conform-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: cargo install --locked --path harness --root "$NAME" --no-track
      - name: Run the smoke suite
        run: '"$NAME/bin/conform" run --suite smoke --backend cpu'
      - name: Pack
        run: |
          for shell in bash zsh fish powershell; do
            "$NAME/bin/conform" completions "$shell" >"$NAME/completions.$shell"
          done
          cp -R LICENSE README.md docs "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar.gz

  # Nothing else tries the macOS tap.
  diagnose-on-macos:
    needs: build
    runs-on: macos-latest
    env:
      NAME: conform-aarch64-apple-darwin
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: ${{ env.NAME }}
      - name: Install llama.cpp and a small model
        run: |
          tar -xzf "$NAME.tar.gz"
          brew install llama.cpp
          curl --fail --location --output model.gguf \
            https://huggingface.co/ggml-org/models/resolve/main/tinyllamas/stories15M-q4_0.gguf
      - name: A healthy run is sound, and a wrong flag is named
        run: |
          command=(llama-completion -m model.gguf -dev none -no-cnv -n 8 -p 'Once upon a time')
          "$NAME/bin/conform" diagnose -- "${command[@]}" </dev/null
          "$NAME/bin/conform" diagnose --out wrong -- "${command[@]}" --rope-freq-base 10 </dev/null || [ $? = 1 ]
          grep '^settings' wrong/answer.txt

  publish:
    needs: [build, diagnose-on-macos]
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum ./*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz SHA256SUMS
