"""Telling what users say themselves from what they paste or quote. In doubt, text counts as pasted."""

import regex

#: Stands for what was taken out, so that the sentence around it is seen to be incomplete.
OMISSION = "\ufffc"

_MOST_CHARACTERS = 20_000
_ENCLOSED = regex.compile(
    r"""(?sx) (```|~~~|\"\"\"|''').*?(?:\1|\Z)
    | <([a-zA-Z][\w-]*)[^<>]{0,200}>.*?</\2> | <!--.*?-->
    | (?m:^(?:[ ]*>|[ ]{4}|\t|[ ]*(?://|\#)).*?$)"""
)
# A few quoted words are a name or a term, as in: Never say "certainly".
_QUOTATION = regex.compile(
    r"""(?s)"[^"]*"|“[^“”]*”|„[^„“”]*[“”]|«[^«»]*»|「[^「」]*」|`[^`]*`"""
    r"""|(?<!\w)['‘].{1,500}?['’](?!\w)"""
)
_MOST_QUOTED_WORDS = 3
_BLANK_LINES = regex.compile(r"\n[ ]*\n\s*")
_START_OF_A_PASTE = regex.compile(
    r"""(?imx) ^\W{0,20}(?:from|to|subject|sent|fwd?|cc|de|von|betreff|objet|asunto|assunto|发件人|主题)[ ]?[:：]
    | ^\W{0,20}(?:begin[ ])?(?:forwarded|original)[ ]message | ^[ ]*[-=_*]{3,}[ ]*$
    | ^[ ]*(?:dear[ ][^\n]{1,40}|(?:hi|hello|hey)[ ](?:team|all|everyone|folks))[ ]*[,:!]
    | ^[ ]*(?:hi|hello|hey)[ ][^\n,]{1,30},[ ]*$
    | (?<=\n\n)(?!always|never|my[ ]rules)\p{L}+(?:[ ]\p{L}+){0,3}\n(?=\S)  # a heading
    | ^[ ]*[\[{<] | ^[ ]*https?://\S+[ ]*$"""
)
_MATERIAL = (
    r"e-?mails?|mail|message|letter|text|page|site|article|post|doc\w*|file|pdf|notes?|memo|policy|manual|guide\w*"
    r"|readme|prompt|transcript|chat|thread|ticket|review|poem|song|lyrics|story|recipe|draft|contract|code|snippet"
)
_ANNOUNCES_A_PASTE = regex.compile(
    rf"""(?ix) \b(?:summari[sz]e|translate|proofread|rewrite|rephrase|paraphrase|edit|review|check|read|fix|analy[sz]e
        |explain|improve|shorten|look[ ]at|think[ ]of|make[ ]of|(?:reply|respond)[ ]to)
        [ ](?:this|these|the[ ](?:following|{_MATERIAL}))\b
    | \b(?:here(?:['’]s|[ ]is|[ ]are)|this[ ]is|below[ ]is
        |i(?:['’]ve)?[ ](?:just[ ])?(?:got|received|found|copied|pasted))
        \b[^.!?\n]{{0,40}}\b(?:{_MATERIAL})\b
    | \b(?:{_MATERIAL})[ ](?:below|says|said|reads)\b | \b(?:sent|forwarded)[ ]me\b | \btl;?dr\b
    | ^(?:please[ ])?(?:summari[sz]e|translate|proofread|review)(?:[ ]please)?\W*$ | \bthe[ ]above\b
    | \b(?:is|does)[ ]this[^.!?\n]{{0,40}}\b(?:{_MATERIAL}|spam|phishing|scam|legit|mean)\b"""
)
_COLON = regex.compile(r":(?=\s|\Z)|：")
# What may stand before a colon when the user goes on in their own voice.
_OWN_HEADING = regex.compile(
    r"""(?ix)(?:\b(?:note|reminder|remember(?:[ ]this)?|important|p\.?s\.?|btw|fyi|also|please|things?
    |question|request|favou?r
    |preferences?|(?:a|one|new|my|ground|house|standing|some|few|two|three)[ ](?:rules?|instructions?)|^rules?
    |for[ ]you|now[ ]on|forward|future(?:[ ]reference)?
    |by[ ]the[ ]way|heads[ -]up|in[ ]mind|record)|记住|注意|要求)\W*\Z"""
)
_SENTENCE_BREAK = regex.compile(
    r"(?<=[.!?])(?<!\b(?:Dr|Mr|Mrs|Ms|Prof|St|e\.g|i\.e|vs|\d)\.)\s+"
    r"|(?<=[。！？])|\n+|(?<=\d\.)\s+(?=\p{Lu})"
)


def own_sentences(message: str) -> list[str]:
    """The sentences of a message, without code and quotations, up to where pasted text begins."""
    text = _ENCLOSED.sub(f"\n{OMISSION}\n", message[:_MOST_CHARACTERS].replace("\r\n", "\n"))
    text = _BLANK_LINES.sub("\n\n", text)
    text = _QUOTATION.sub(lambda quote: quote[0] if len(quote[0].split()) <= _MOST_QUOTED_WORDS else OMISSION, text)
    if paste := _START_OF_A_PASTE.search(text):
        text = f"{text[: paste.start()]}\n{OMISSION}"
    sentences = [part.strip() for part in _SENTENCE_BREAK.split(text) if part.strip()]
    own: list[str] = []
    for position, sentence in enumerate(sentences):
        heading, *rest = _COLON.split(sentence, maxsplit=1)
        if rest and _OWN_HEADING.search(heading):
            own.append(sentence)
            continue
        announces = bool(rest or _ANNOUNCES_A_PASTE.search(sentence))
        is_enclosed = OMISSION in sentence or sentences[position + 1 : position + 2] == [OMISSION]
        if announces and not is_enclosed and not rest and position == len(sentences) - 1 and "\n" in text.strip():
            return [OMISSION, sentence]  # the paste came first
        if announces and not is_enclosed:
            return [*own, heading, OMISSION]
        own.append(sentence)
    return own
