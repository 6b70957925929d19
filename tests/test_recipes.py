"""The recipes that need no framework run, with the real embedder."""

import runpy
from pathlib import Path


def printed(name, capsys):
    runpy.run_path(str(Path(__file__).parent.parent / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_personal_assistant_is_given_the_allergy_and_not_what_has_passed(capsys):
    prompt, profile = printed("personal_assistant.py", capsys).split("Profile:")
    assert all(words in prompt for words in ("allergic to sesame", "Porto", "in grams", "chickpeas"))
    assert "sesame" in profile and "crutches" not in profile


def test_users_of_other_languages_get_their_profile_and_their_notes(capsys):
    german, spanish, chinese = printed("other_languages.py", capsys).split("> ")[1:]
    assert "Zöliakie" in german and "Luna" in german
    assert "vegetariana" in spanish and "Sevilla" in spanish
    assert "花生" in chinese and "静安区" in chinese
