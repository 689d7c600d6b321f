"""The MkDocs hook that adds to the site what is not a page under docs/.

That is the README as the home page, the changelog, the API reference, and a page for each source
file that a page links to. Links are written to work in the repository, and are translated here.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
TOP_LEVEL_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
CODE_BLOCK_OR_LINK = re.compile(r"^(`{3,}).*?^\1$|(?<=\]\()([\w./-]+)(?=[#)])", re.M | re.S)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the generated pages, and the reference's part of the navigation."""
    package = griffe.load("berus", search_paths=[ROOT])
    assert isinstance(package, griffe.Module)
    modules = list(public_modules(package))
    paths = entry_paths(modules)
    reference = {reference_uri(module): reference_page(module, paths) for module in modules}
    config.nav = [*(config.nav or []), {"API reference": reference_navigation(modules)}]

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


def reference_navigation(modules: Sequence[griffe.Module]) -> list[object]:
    """A section for each subpackage that has several public modules, and a link for the others."""
    entries: list[object] = []
    for package, group in itertools.groupby(modules, lambda module: module.path.split(".")[:2]):
        links = [{module.path: reference_uri(module)} for module in group]
        entries.append({".".join(package): links} if len(links) > 1 else links[0])
    return entries


def exported(module: griffe.Module) -> dict[str, griffe.Object | str]:
    """What each name in the module's `__all__` stands for."""
    names = sorted(map(str, module.exports or ()), key=str.lower)
    return {name: definition(module, name) for name in names}


def definition(module: griffe.Module, name: str) -> griffe.Object | str:
    """Follows imports to where a name is defined. For another library's, it gives the path."""
    source = module.imports.get(name, f"{module.path}.{name}")
    owner, _, original = source.rpartition(".")
    if not source.startswith("berus."):
        return source
    if owner != module.path:
        return definition(module.modules_collection[owner], original)
    member = module.members[original]
    assert isinstance(member, griffe.Object)
    return member


def entry_paths(modules: Sequence[griffe.Module]) -> dict[str, str]:
    """Maps the path of each definition to the public path under which it is documented.

    Where several modules export a name, the one nearest to its definition gets the entry.
    """
    paths: dict[str, str] = {}
    for module in modules:
        for name, member in exported(module).items():
            if isinstance(member, str):
                continue
            if member.path not in paths or member.path.startswith(f"{module.path}."):
                paths[member.path] = f"{module.path}.{name}"
    return paths


def reference_page(module: griffe.Module, paths: Mapping[str, str]) -> str:
    """A table of the module's public names, followed by the entries that belong on this page."""
    lines = [f"# {module.path}", "", module.docstring.value if module.docstring else "", ""]
    if not module.is_init_module:
        source = f"{module.path.replace('.', '/')}.py"
        lines += [f"Source: [`{source}`](../../{source})", ""]
    lines += ["| Name | Summary |", "|---|---|"]
    entries = []
    for name, member in exported(module).items():
        if isinstance(member, str):
            lines.append(f"| `{name}` | The same as `{member}`. |")
            continue
        path = paths[member.path]
        link = f"({member.path}.md)" if member.is_module else f"[{member.path}]"
        summary = member.docstring.value.partition("\n\n")[0] if member.docstring else ""
        lines.append(f"| [`{name}`]{link} | {' '.join(summary.split())} |")
        if path == f"{module.path}.{name}" and not member.is_module:
            inherited = inherited_to_show(member, paths)
            entries += ["", f"::: {path}", "    options:", f"      inherited_members: {inherited}"]
    return "\n".join([*lines, *entries, ""])


def inherited_to_show(member: griffe.Object, paths: Mapping[str, str]) -> list[str]:
    """All the options of a config, and what any class has from a base that has no entry."""
    return [
        name
        for name, alias in member.inherited_members.items()
        if not name.startswith("_")
        if "dataclass" in member.labels or alias.target_path.rpartition(".")[0] not in paths
    ]
