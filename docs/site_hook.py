"""The MkDocs hook that adds to the site what is not a page under docs/.

That is the README as the home page, the changelog, the API reference, and a page for each source
file that a page links to. Links are written to work in the repository, and are translated here.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
TOP_LEVEL_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
CODE_BLOCK_OR_LINK = re.compile(r"^(`{3,}).*?^\1$|(?<=\]\()([\w./-]+)(?=[#)])", re.M | re.S)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the generated pages, and the reference's part of the navigation."""
    modules = list(public_modules(griffe.load("berus", search_paths=[ROOT])))
    reference = {reference_uri(module): reference_page(module, modules) for module in modules}
    config.nav = [*(config.nav or []), {"API reference": reference_navigation(modules[0], modules)}]

    pages = {path: (ROOT / path).read_text("utf-8") for path in TOP_LEVEL_PAGES}
    pages |= {f"docs/{uri}": text for uri, text in reference.items()}
    for file in files.documentation_pages():
        pages[f"docs/{file.src_uri}"] = file.content_string
        files.remove(file)

    pending = list(pages)
    for path in pending:  # The list grows as links lead to source files.
        is_source = path not in pages
        text, targets = translate_links(source_page(path) if is_source else pages[path], path)
        pending += [t for t in targets if t not in pending and not t.startswith("docs/")]
        inclusion = InclusionLevel.NOT_IN_NAV if is_source else InclusionLevel.INCLUDED
        files.append(File.generated(config, site_uri(path), content=text, inclusion=inclusion))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """In a table, GitHub needs a pipe in code to be escaped. MkDocs would show the backslash."""

    def unescape(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", unescape, markdown, flags=re.M)


def site_uri(path: str) -> str:
    """Where a path of the repository is found in the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return TOP_LEVEL_PAGES.get(path, f"source/{path}.md")


def translate_links(text: str, path: str) -> tuple[str, list[str]]:
    """The page for `path` with links that work in the site, and the paths that they lead to."""
    targets = []

    def translate(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
        if not (ROOT / target).exists():
            return match[0]  # MkDocs reports it, unless it is a page of the reference.
        targets.append(target)
        return posixpath.relpath(site_uri(target), posixpath.dirname(site_uri(path)) or ".")

    return CODE_BLOCK_OR_LINK.sub(translate, text), list(dict.fromkeys(targets))


def source_page(path: str) -> str:
    """Shows a file's text, or lists a folder's files."""
    place = ROOT / path
    if place.is_dir():
        names = sorted(p.name for p in place.iterdir() if not p.name.startswith((".", "__pycache")))
        body = "\n".join(f"- [`{name}`]({place.name}/{name})" for name in names)
    else:
        try:
            body = f"`````{place.suffix[1:]}\n{place.read_text('utf-8').rstrip()}\n`````"
        except UnicodeDecodeError:
            body = "This is a binary file."
    return f"---\ntitle: {path}\nsearch:\n  exclude: true\n---\n\n# `{path}`\n\n{body}\n"


def public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    """The modules that have an `__all__`, each package before its contents."""
    if module.exports is not None:
        yield module
        for _, child in sorted(module.members.items()):
            if isinstance(child, griffe.Module):
                yield from public_modules(child)


def reference_uri(module: griffe.Module) -> str:
    return f"reference/{module.path}.md"


def reference_navigation(package: griffe.Module, modules: Sequence[griffe.Module]) -> list[object]:
    entries: list[object] = [{package.path: reference_uri(package)}]
    for module in modules:
        if module.parent is package:
            inside = reference_navigation(module, modules)
            entries.append({module.path: inside if len(inside) > 1 else reference_uri(module)})
    return entries


def exported(module: griffe.Module) -> dict[str, griffe.Object]:
    """The objects in a module's `__all__`, by name."""
    members = {str(name): module.members[str(name)] for name in module.exports or ()}
    return {n: m.final_target if isinstance(m, griffe.Alias) else m for n, m in members.items()}


def home_of(member: griffe.Object, modules: Sequence[griffe.Module]) -> str | None:
    """The path under which `member` is documented: its export nearest to its definition."""
    homes = [
        module.path
        for module in modules
        if member.name in map(str, module.exports or ()) and exported(module)[member.name] is member
    ]
    nearest = max(homes, key=lambda h: (member.path.startswith(f"{h}."), len(h)), default=None)
    return nearest and f"{nearest}.{member.name}"


def reference_page(module: griffe.Module, modules: Sequence[griffe.Module]) -> str:
    """A table of the module's public names, and an entry for each that is at home here."""
    lines = [f"# {module.path}", "", module.docstring.value if module.docstring else "", ""]
    if not module.is_init_module:
        source = f"{module.path.replace('.', '/')}.py"
        lines += [f"Source: [`{source}`](../../{source})", ""]
    lines += ["| Name | Summary |", "|---|---|"]
    entries = []
    for name, member in sorted(exported(module).items(), key=lambda item: item[0].lower()):
        home = home_of(member, modules)
        link = f"({member.path}.md)" if member.is_module else f"[{home}]"
        summary = member.docstring.value.partition("\n\n")[0] if member.docstring else ""
        lines.append(f"| [`{name}`]{link} | {' '.join(summary.split())} |")
        if home == f"{module.path}.{name}" and not member.is_module:
            inherited = inherited_to_show(member, modules)
            entries += ["", f"::: {home}", "    options:", f"      inherited_members: {inherited}"]
    return "\n".join([*lines, *entries, ""])


def inherited_to_show(member: griffe.Object, modules: Sequence[griffe.Module]) -> list[str]:
    """All the options of a config, and what any class has from a base that has no entry."""
    return [
        name
        for name, alias in member.inherited_members.items()
        if not name.startswith("_") and (base := alias.final_target.parent)
        if "dataclass" in member.labels or home_of(base, modules) is None
    ]
