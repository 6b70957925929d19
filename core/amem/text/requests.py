"""Finds, with no model, the messages that plainly ask for a standing rule or for something to be remembered.

What it finds stands in every prompt, so a doubtful message gives nothing. That message is still a note, and a model
may yet find more in it.
"""

from typing import Literal

import regex

from amem.text.tokens import sentences

#: A "rule" says how the assistant should behave, and a "fact" is what the user asks it to remember.
Kind = Literal["rule", "fact"]

#: A role-play is taken to go on for this long after the message that set it up, within its conversation.
ROLE_PLAY_HOURS = 12

_LONGEST_MESSAGE = 400
_LONGEST_REMARK = 80


def _pattern(*alternatives: str) -> regex.Pattern[str]:
    return regex.compile("|".join(f"(?:{each})" for each in alternatives), regex.IGNORECASE)


_PLEASE = (
    r"(?:(?:please|also|and|but|so|oh|ok|okay|hey|just|btw|(?:can|could|would) you|i(?:'d like| want| need) you to"
    r"|you (?:should|must)|(?:make|be) sure to|por favor|bitte|s'il te pla[iî]t|per favore|пожалуйста)[, ]+|请你?|¡)*"
)
_FROM_NOW_ON = (
    r"from now on|going forward|a partir de a[hg]ora|de a[hg]ora e[nm] (?:adelante|diante)|désormais|dorénavant"
    r"|[aà] partir de maintenant|ab (?:jetzt|sofort)|von (?:jetzt|nun) an|d'ora in (?:poi|avanti)|vanaf nu|voortaan"
    r"|отныне|впредь|с этого момента"
)
# Any English word may be a command after "always", but for those that narrate, as in "Never been to Rome".
_COMMAND = (
    r"(?!(?:i|we|my|our|the|an?|it|he|she|they|that|there|everything|again|mind|ever|too|so|in|on|at|with|been|had|seen"
    r"|heard|thought|knew|known|met|got|did|done|felt|was|were|went|gone|made|said|saw|liked?|love|wanted|happy|glad"
    r"|ate|took|drove|flew|wore|wrote|spoke|understood|bought|caught|taught|slept|owned|used|won|lost|left|came|ran"
    r"|eaten|taken|driven|flown|written|is|are|good|nice|great|fun|sorry|late|busy|hungry|ready|better|enough|believe"
    r"|give (?:up|in)|say never|gonna|(?!embed)\w+[^e\W]ed|(?!bring)\w{2,}ing|\w+[^su\W]s|\w+ (?:is|was|are))\b)\w+"
)
_ANSWER = (  # in other languages only the usual commands count: answer, speak, write, use
    r"(?:no |não |ne |n'|non |не )?(?:me )?(?:resp[oó]nd[ea]s?|cont[eé]sta|h[aá]bl[ae]s?|escr[ií]be|us[ae]s?|fal[ae]"
    r"|escreva|répond(?:s|ez)|parlez?|écris|utilisez?|antworte|sprich|schreibe?|verwende|benutze|rispondi|parla|scrivi"
    r"|antwoord|gebruik|отвечай|говори|пиши|используй)(?:me|-moi|mi|те|n sie)?\b"
)
_ALWAYS = r"siempre|nunca|sempre|toujours|jamais|immer|nie|niemals|mai|altijd|nooit|всегда|никогда"
_ANSWERS = r"(?:answers|replies|responses)\b"

_RULE = _pattern(
    rf"(?:(?:for|in|when|with) [^,]{{1,40}}, )?(?:always|never(?:,? ever)?|do(?:n't| not) ever) (?:\w+ly )?{_COMMAND}",
    r"(?:from now on|going forward|in (?:all )?future (?:chats|conversations))[,:]? "
    rf"{_PLEASE}(?:{_COMMAND}|i (?:prefer|want) .*{_ANSWERS})",
    rf"(?!.*\b(?:is|are|will)\b){_COMMAND}(?<!\b(?:what|why|how|who|can)) [^,?]*\b(?:from now on|going forward)\W*$",
    r"when(?:ever)? (?:i ask|you (?:write|answer|give|suggest))\b[^,]*, ",
    r"whenever i ask .* (?:give|use|show|list|include) ",
    rf"keep (?:your |all )*{_ANSWERS}|i (?:prefer|want) (?!your|the)(?:[\w,-]+ ){{0,3}}{_ANSWERS}(?! to\b)",
    r"stop (?:apologi[sz]ing|using|calling me|adding|suggesting)\b",
    r"(?:you can |don't )?(?:call me|ll[aá]mame|appelle-moi|nenne? mich|chiamami|называй меня) "
    r"(?!(?:mon|tues|wednes|thurs|fri|satur|sun)day|asap)(?-i:\p{Lu})[\w.]*(?: (?-i:\p{Lu})\w*)?(?:,? please)?\W*$",
    rf"(?:{_FROM_NOW_ON}|{_ALWAYS}),? {_PLEASE}{_ANSWER}|{_ANSWER}(?: \w+){{0,2}} (?:{_ALWAYS}|{_FROM_NOW_ON})\b",
    r"(?:以后|今后|从现在(?:开始|起)|永远|始终|总是)[，,]?(?![我他她]).{0,20}(?:回答|回复|叫我)|(?<=请)叫我(?!起床)",
    r"(?:これから|今後|常に|いつも).{0,30}(?:答えて|話して|使って|使わないで)(?:ください)?\W*$",
    r"(?:앞으로|항상|이제부터).{0,30}(?:대답|답변|말)해 ?(?:줘|주세요)\W*$",
    r"(?:हमेशा|अब से).{0,40}जवाब (?:दो|दें)|(?:أجب|اجب) .{0,20}دائم",
    r"(?:her zaman|bundan sonra).{0,40}cevap ver(?:in)?\W*$",
)
# Requests for a style. Beside a task they are about that task, so they count only as a whole message.
_STYLE = _pattern(
    r"(?:(?:answer|reply|respond) in|(?:go|switch) back to) (?-i:\p{Lu})\w+(?:ish|ese|ch|an|ic|ek|ew|[id]u?)",
    r"be (?:more )?(?:brief|concise)|use (?:metric|imperial) units|(?:no|don't use) (?:emojis?|bullet points)",
)
_REMEMBER = _pattern(
    r"(?:remember|don't forget|keep in mind)"
    r"(?: that(?! (?:time|day|night|one|trip)\b)(?=.*\b(?:i|my|me|we|our|are|have|always|never|\w+s)\b)"
    r"| this:|[:,]|(?= (?:i|my|we)\b)| to(?= always| never)) ",
    r"(?:recuerda|no olvides|lembre-se(?: de)?|lembra|souviens-toi|n'oublie pas|retiens) qu[e']|ricorda(?:ti)? che ",
    r"(?:merke? dir|denk daran|vergiss nicht)[,:] |onthoud dat |запомни(?:те)?[,:] |记住[，：:,我]",
    r".+(?:覚えて(?:おいて)?(?:ください)?|기억해 ?(?:줘|주세요))\W*$",
)
_OPENING = regex.compile(rf"(?:^|(?<=^(?:i|my)\b.*), (?:so|but) ){_PLEASE}", regex.IGNORECASE)
_POLITE_QUESTION = _pattern(r"\b(?:can|could|would) you\b")
_ABOUT_ONESELF = _pattern(r"(?:i|my)\b")

_ROLE_PLAY = _pattern(
    rf"(?:^|[.!?,] )(?:from now on,? )?{_PLEASE}(?:act as|pretend|imagine (?:that )?(?:you|we)"
    r"|let's (?:play|practi[sc]e|pretend)|play the (?:role|part)|be my \w+|let's (?:do|have|run) a mock"
    r"|you(?:'re| are) (?:now )?(?:my |an? (?!lifesaver|genius|star)|(?-i:\p{Lu})\w+, ))",
    r"\brole-? ?play|\b(?:in|break) character\b|\bactúa como|\b(?:finge|finja|fingi) |juego de rol",
    r"(?:^|[.!?] )(?:(?:tú )?eres|du bist|tu es|(?:tu )?sei|você é|spiele?) (?:un[ae]?|uma?|(?:m?ein)(?:en?)?|mi|mon) "
    r"(?!gén|gen[ii]|crack|schatz)|\b(?:aja|atue) como",
    r"jeu de rôle|\bagis comme|rollenspiel|\btu so,|притворись|представь,? что ты|扮演|假装|になりきって|역할극",
)
_LIMITED = _pattern(
    r"\b(?:this|our) (?:chat|conversation|session|thread|exercise|game|time|once)\b(?! or any)",
    r"\bfor (?:now|the next)\b|^(?:just |only )?(?:for|in|during) this (?!project|repo|code ?base|team|chat or any)",
    r"(?<!starting )\b(?:today|tonight)\b|\b(?:est[ae]|ce(?:tte)?|diese[mr]?|quest[ao]) (?:chat|convers|gespräch)",
    r"\b(?:por (?:ahora|hoy|agora)|pour l'instant|vorerst|per ora)\b|в этом чате",
    r"(?:这次|本次|这个)(?:对话|聊天)|この会話",
)
_NOT_THE_USERS = _pattern(
    # Quotations of more than a few words, markup, addresses and account numbers, and the marks of a letter.
    r"""["“„«「](?:[^"“”»」\s]+\s){3}|[<>]|```|://|\w@\w|\d[\d -]{5,}|^dear\b|\b(?:lol|haha|yourself)\b""",
    r"\b(?:says|they say|said|reads|told|tells|wrote|texted|posted)\b|^(?:always|never) (?-i:\p{Lu}\p{Ll}+ \p{Lu})",
)
_INTRODUCES_TEXT = _pattern(
    r"[:：]|\b(?:this|these|here|following|below|above|found|got|received|e-?mail|text|message|summari[sz]e|translate)\b",
    r"\bmeans?\?",
    # After a task of writing or translating, a request is part of that task.
    rf"^{_PLEASE}(?:(?:re)?write|draft|compose|create|generate|make|proofread|edit|fix)\b",
    r"\b(?:tradu[czi]|übersetz|vertaal|переведи|escribe|écris|schreibe? (?:mir|ein)|напиши)|翻译|翻訳|번역",
    r"\b(?:est[eoa]|ceci|diese[nrs]?|questo|это|correo|mensaje|nachricht)\b|这[个段封]|以下",
)


def plain_requests(message: str) -> list[tuple[Kind, str]]:
    """The sentences of a short message that ask for a rule, or for a fact to be kept."""
    message = message.strip()
    if len(message) > _LONGEST_MESSAGE:
        return []
    if "\n" in message:  # any line that is no request may introduce pasted text
        by_line = [plain_requests(line) for line in message.split("\n") if line.strip()]
        return [request for found in by_line for request in found] if all(by_line) else []
    said = sentences(message)
    kinds = [_kind(_plain(sentence), stands_alone=len(said) == 1) for sentence in said]
    if not any(kinds) or sets_up_a_role_play(message):
        return []
    found: list[tuple[Kind, str]] = []
    for sentence, kind in zip(said, kinds, strict=True):
        is_aside = not kind and (_asks(sentence) or _ABOUT_ONESELF.match(sentence))
        if _LIMITED.search(_plain(sentence)) and not is_aside:
            return []
        if kind:
            found.append((kind, sentence))
        elif _INTRODUCES_TEXT.search(sentence) or len(sentence) > _LONGEST_REMARK or (_asks(sentence) and not found):
            # The request may be part of a text that the user asks about. Few such texts open with "Remember that".
            return [request for request in found if request[0] == "fact"]
    return [(kind, text) for kind, text in found if kind == "fact" or not _NOT_THE_USERS.search(message)]


def sets_up_a_role_play(message: str) -> bool:
    return _ROLE_PLAY.search(_plain(message[:_LONGEST_MESSAGE])) is not None


def _kind(sentence: str, *, stands_alone: bool) -> Kind | None:
    if _asks(sentence) and not _POLITE_QUESTION.search(sentence):
        return None
    for opening in _OPENING.finditer(sentence):
        remember = _REMEMBER.match(sentence, opening.end())
        if _RULE.match(sentence, opening.end()) or (remember and _RULE.match(sentence, remember.end())):
            return "rule"
        if remember:
            return "fact"
        if stands_alone and _STYLE.fullmatch(regex.sub(r"(?:,? please)?\W*$", "", sentence[opening.end() :])):
            return "rule"
    return None


def _asks(sentence: str) -> bool:
    return sentence.endswith(("?", "？", "؟"))


def _plain(text: str) -> str:
    return text.replace("’", "'")
