"""The manual agrees with the product."""

import re

from lab import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_the_reference_has_every_setting_and_command(lab):
    reference = (ROOT / "docs/reference.md").read_text()
    files = [p for top in ("shim", "tools") for p in (ROOT / top).rglob("*")]
    sources = [p for p in files if p.suffix in (".cpp", ".h", ".py")]
    read = {name for p in sources for name in re.findall(r'"(CUDACLEAN_[A-Z_]+)"', p.read_text())}
    assert read == set(re.findall(r"`(CUDACLEAN_[A-Z_]+)`", reference))
    commands = re.findall(r"^  ([a-z-]+)  +[A-Z]", lab.cudaclean("--help").stdout, re.MULTILINE)
    assert len(commands) > 5
    assert [name for name in commands if f"`cudaclean {name}`" not in reference] == []


def test_every_option_shown_exists(lab):
    shown = re.compile(r"(?:^|`|\$ )cudaclean[ -]([a-z][a-z-]+) (--[^`#\n]*)", re.MULTILINE)
    for page in PAGES:
        for command, words in shown.findall(page.read_text()):
            known = lab.cudaclean(command, "--help").stdout
            for option in re.findall(r"--[a-z-]+", f" {words}".partition(" -- ")[0]):
                assert option in known or command == "install-kernel", (page.name, command, option)
