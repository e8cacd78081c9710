# For the tests that check what these pages show.
exports_files(
    glob([
        "*.md",
        "*.svg",
    ]),
    visibility = ["//:__subpackages__"],
)
