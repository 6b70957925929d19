"""The signatures in docs/api.md are made from the source. `python tests/test_api_reference.py` writes them again."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import amem

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
BLOCK = re.compile(r"(<!-- ([\w ]+) -->\n```py\n).*?(```)", re.DOTALL)

# The manual shows the plain types, and lists their limits in words.
PLAIN = {
    "str": r"\b(Long|Query)?Text(OrBlank)?\b|\bName\b|\b(Name|Query)OrBlank\b",
    "int": r"\b(Count|Positive|ResultTokens)\b",
    "float": r"\bAmount\b",
    "bool": r"\bStrictBool\b",
    "datetime": r"\bMoment\b",
    "Iterable[str]": r"\b(Names|Labels)\b",
    "str | Iterable[str]": r"\bIds\b",
    "Mapping[str, Any]": r"\bMetadata\b",
    "dict[str, Any]": r"\bJsonObject\b",
    "str | None": r"\b_OptionalName\b",
}


class WithoutValidators(ast.NodeTransformer):
    def visit_Subscript(self, node):
        if ast.unparse(node.value) == "Annotated":
            return node.slice.elts[0]
        return node.slice if ast.unparse(node.value) in ("InstanceOf", "SkipValidation") else self.generic_visit(node)


def wrapped(line):
    """Lines break only before an argument."""
    for plain, aliases in PLAIN.items():
        line = re.sub(aliases, plain, line)
    glued = re.sub(r" (?!\w+: |\*[,*])", "\xa0", line.replace("=", " = "))
    return textwrap.fill(glued, 116, subsequent_indent="        ", break_on_hyphens=False).replace("\xa0", " ")


def signature(function, has_twin):
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
    returned = "" if function.name == "__init__" else f" -> {ast.unparse(function.returns)}"
    is_property = any(ast.unparse(each) == "property" for each in function.decorator_list)
    line = function.name + (returned.replace(" ->", ":") if is_property else f"({arguments}){returned}")
    summary = " ".join((ast.get_docstring(function) or "").split("\n\n")[0].split())
    comment = textwrap.fill(summary, 116, initial_indent="    # ", subsequent_indent="    # ")
    plain = re.sub(r"validation\.|\[(Memory|AgenticMemory|ScopeT)\]|(?<=-> )'|'$", "", line).replace("'", '"')
    return "\n".join(filter(None, [wrapped(plain + " *" * has_twin), comment]))


def described(name):
    """A type's fields on one line, or a class's methods."""
    found = getattr(amem, name)
    body = WithoutValidators().visit(ast.parse(inspect.getsource(found))).body[0].body
    if fields := [f"{each.target.id}: {ast.unparse(each.annotation)}" for each in body if type(each) is ast.AnnAssign]:
        return wrapped(f"{name}({', '.join(fields)})".replace("'", ""))
    public = [each for each in body if isinstance(each, ast.FunctionDef) and not each.name.startswith("_")]
    return "\n".join(signature(each, hasattr(found, f"a{each.name}")) for each in public)


def renewed():
    def block(match):
        return match[1] + "\n".join(map(described, match[2].split())) + "\n" + match[3]

    return BLOCK.sub(block, PAGE.read_text(encoding="utf-8"))


def test_the_reference_is_current_and_names_everything_public():
    reference = PAGE.read_text(encoding="utf-8")
    assert reference == renewed(), "run python tests/test_api_reference.py"
    assert [name for name in amem.__all__ if not re.search(rf"\b{name}\b", reference)] == []


if __name__ == "__main__":
    PAGE.write_text(renewed(), encoding="utf-8")
