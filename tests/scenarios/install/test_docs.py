"""The manual agrees with the product."""

import re

from lab import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_every_page_is_listed():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {name}"
            assert not anchor or anchor in anchors(target), f"{page}: {name}#{anchor}"
    for index, folder in ("README.md", "docs"), ("docs/internals/README.md", "docs/internals"):
        listed = (ROOT / index).read_text()
        pages = {page.name for page in (ROOT / folder).glob("*.md")} - {"README.md"}
        assert [name for name in pages if f"{name})" not in listed] == []


def test_the_reference_has_every_setting_and_command(lab):
    reference = (ROOT / "docs/reference.md").read_text()
    files = [p for top in ("shim", "tools") for p in (ROOT / top).rglob("*")]
    sources = [p for p in files if p.suffix in (".cpp", ".h", ".py")]
    read = {name for p in sources for name in re.findall(r'"(CUDACLEAN_[A-Z_]+)"', p.read_text())}
    assert read == set(re.findall(r"`(CUDACLEAN_[A-Z_]+)`", reference))
    commands = re.findall(r"^  ([a-z-]+)  +[A-Z]", lab.cudaclean("--help").stdout, re.MULTILINE)
    assert len(commands) > 5
    assert [name for name in commands if f"`cudaclean {name}`" not in reference] == []
    for command in commands:
        usage = lab.cudaclean(command, "--help").stdout.partition("Example")[0]
        options = set(re.findall(r"--[a-z-]+", usage))
        assert {name for name in options if name not in reference} <= {"--output"}  # shown as -o


def test_every_option_shown_exists(lab):
    shown = re.compile(r"(?:^|`|\$ )cudaclean[ -]([a-z][a-z-]+) (--[^`#\n]*)", re.MULTILINE)
    for page in PAGES:
        for command, words in shown.findall(page.read_text()):
            known = lab.cudaclean(command, "--help").stdout
            for option in re.findall(r"--[a-z-]+", f" {words}".partition(" -- ")[0]):
                assert option in known or command == "install-kernel", (page.name, command, option)
