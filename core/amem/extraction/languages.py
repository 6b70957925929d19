"""How standing instructions are put in other languages than English."""

from dataclasses import dataclass

import regex


@dataclass(frozen=True, kw_only=True)
class _Phrasing:
    """Patterns, for a language whose commands open with their verb."""

    #: "Please", "and", "also".
    opening: str
    #: "Always", "never", "from now on".
    lasting: str
    #: Commands that one gives an assistant.
    command: str
    #: Standing requests that need no word of `lasting`, such as "call me".
    idiom: str
    #: "Answer in", with a language to follow.
    style: str


_PHRASINGS = (
    _Phrasing(  # Spanish
        opening="por favor|y|además|también|oye",
        lasting="siempre|nunca|jamás|a partir de ahora|de ahora en adelante|desde ahora|en el futuro",
        command="(?:no )?(?:me )?(?:resp[oó]nd[ea]s?|cont[eé]st[ae]s?|h[aá]bl[ae]s?|escr[ií]b[ea]s?|us[ae]s?"
        "|utili[zc][ae]s?|incluy[ea]s?|mu[eé]str[ae]s?|expl[ií]ca|menciones|recomiendes|sugieras|tr[aá]ta"
        "|dame|dime)(?:me)?",
        idiom=r"ll[aá]mame (?!cuando|mañana|luego|más|al?\b|si\b|en\b|por\b|esta|después)\w"
        "|tut[eé]ame|vuelve al (?:inglés|español)"
        "|prefiero (?:las )?respuestas|prefiero que (?:me )?(?:respondas|hables|contestes)"
        "|mantén (?:tus|las) respuestas",
        style="(?:resp[oó]nde|cont[eé]sta|h[aá]bla)(?:me)? (?:solo )?en",
    ),
    _Phrasing(  # Portuguese
        opening="por favor|e|também",
        lasting="sempre|nunca|jamais|a partir de agora|de agora em diante|daqui (?:pra|para a|em) (?:frente|diante)",
        command="(?:não )?(?:me )?(?:respond[ae]s?|fal[ae]|escrev[ae]|us[ae]s?|inclua|mostre|explique"
        "|mencione|recomende|sugira)(?:-me)?",
        idiom="(?:pode )?me cham(?:e|a|ar) de|cham[ae]-me de|prefiro respostas|mantenha (?:as |suas )+respostas"
        "|volt[ae] (?:para o|ao) (?:inglês|português)",
        style="(?:me )?(?:respond[ae]|fal[ae])(?: comigo)? em",
    ),
    _Phrasing(  # French
        opening="s'il (?:te|vous) pla[iî]t|et|aussi|merci de",
        lasting="toujours|jamais|désormais|dorénavant|[aà] partir de maintenant|[aà] l'avenir",
        command="(?:ne |n')?(?:me |m')?(?:répond(?:s|ez|re)|parlez?|écri(?:s|vez)|utilisez?|donnez?|inclu(?:s|ez)"
        "|expliquez?|mentionnez?|proposez?|ajoutez?|citez?)(?:-moi)?",
        idiom=r"appel(?:le|ez)-moi (?!quand|demain|plus|ce\b|à|au\b|si\b|dès|après)\w|(?:tutoie|vouvoie|vouvoyez)-moi"
        "|je préfère (?:les |des )réponses|garde tes réponses",
        style="(?:répond(?:s|ez)|parlez?)(?:-moi)? en",
    ),
    _Phrasing(  # German
        opening="bitte|und|außerdem",
        lasting="immer|nie|niemals|stets|ab (?:jetzt|sofort)|von (?:jetzt|nun) an|in zukunft|(?:zu)?künftig",
        command="(?:bitte )?(?:antworte|sprich|schreibe?|verwende|benutze|nutze|gib|zeige?|erkläre?|erwähne"
        "|(?:antworten|sprechen|schreiben|verwenden) sie)|(?:bitte |immer |nur )*auf \\w+ antworten",
        idiom=r"nenne? mich \w|du(?:ze?) mich|sieze? mich|ich bevorzuge (?:\w+ ){0,2}antworten|halte? deine antworten",
        style="(?:antworte|sprich)(?: mir| mit mir| bitte| nur)* auf",
    ),
    _Phrasing(  # Italian
        opening="per favore|e|inoltre",
        lasting="sempre|mai|d'ora in (?:poi|avanti)|da (?:ora|adesso) in poi",
        command="(?:non )?(?:rispond(?:i|ere)|parla(?:re)?|scriv(?:i|ere)|usa(?:re)?|includi|mostra"
        "|spiega|dammi)(?:mi)?",
        idiom=r"chiamami (?!quando|domani|dopo|più|alle|se\b|stasera)\w|dammi del (?:tu|lei)"
        "|preferisco (?:le )?risposte",
        style="(?:rispondi|parla)(?:mi)? in(?= \\w+(?:ese|ano|olo|esco))",
    ),
    _Phrasing(  # Dutch
        opening="graag|en|alsjeblieft",
        lasting="altijd|nooit|vanaf nu|voortaan",
        command="antwoord|spreek|schrijf|gebruik|geef",
        idiom=r"noem (?:me|mij) \w|houd? je antwoorden",
        style="antwoord in het",
    ),
    _Phrasing(  # Russian
        opening="пожалуйста|и|также",
        lasting="всегда|никогда|отныне|впредь|с этого момента|теперь",
        command="(?:не )?(?:отвечай|говори|пиши|используй|давай|показывай|объясняй|упоминай|предлагай|добавляй)(?:те)?",
        idiom=r"(?:называй|зови)(?:те)? меня \w|обращай(?:ся|тесь) ко мне|я предпочитаю (?:\w+ ){0,2}ответы",
        style="(?:отвечай|говори)(?:те)?(?: мне| со мной)? (?:на|по|кратко|коротко)",
    ),
)

# Languages that put the verb elsewhere, or no spaces between words.
_WHOLE_PATTERNS = (
    # Chinese
    r"^(?:请你?|麻烦你?|你)?(?:以后|今后|从现在(?:开始|起)|从今以后|永远|始终|总是|一律|一直|每次)[，,]?(?!我|他|她)"
    r".{0,20}(?:回答|回复|答复|叫我|称呼我|[跟和对]我说|表情符号)",
    r"^(?:请你?|你可以|就)(?:叫我|称呼我)(?!起床|一[声下])|^我(?:更)?(?:喜欢|希望).{0,10}(?:回答|回复)",
    r"^(?:回答|回复)(?:请|要|尽量)",
    # Japanese
    r"(?:これから|今後|常に|いつも|必ず).{0,30}"
    r"(?:答えて|回答して|返信して|返事して|話して|使って|使わないで)(?:ください|下さい|ね)?[。！!]?$",
    r"と呼んで(?:ください|下さい|ね)?[。！!]?$",
    # Korean
    r"(?:앞으로|항상|이제부터|언제나|절대).{0,30}"
    r"(?:(?:대답|답변|답|말|사용)해|하지 ?마|쓰지 ?마) ?(?:줘|주세요|세요)?[.!]?$",
    r"라고 불러 ?(?:줘|주세요)",
    # Hindi, Arabic and Turkish
    r"(?:हमेशा|अब से).{0,40}(?:जवाब|उत्तर) (?:दो|दें|देना|दीजिए)",
    r"^(?:أجب|اجب|تحدث|اكتب)\w* .{0,20}دائم|^من الآن.{0,20}(?:أجب|اجب|تحدث|اكتب)",
    r"(?:her zaman|daima|bundan sonra).{0,40}(?:cevap ver|yanıt ver|yanıtla|konuş)(?:in|ın|un)?[.!]?$",
)

# "In this chat", and "act as".
_SETTING_UP = (
    r"\b(?:en|para|durante) est[ae] (?:chat|conversación|sesión|ejercicio)|\bactú(?:a|es) como|^finge (?:ser|que)",
    r"\b(?:n|para |durante )es[ts][ae] (?:chat|conversa|sessão|exercício)|\b(?:aja|atue) como|^finja (?:ser|que)",
    r"\b(?:dans|pour|pendant) ce(?:t|tte)? (?:chat|conversation|discussion|exercice)"
    r"|\bagis(?:sez|ses)? (?:comme|en tant)|\bjouez? le rôle",
    r"\b(?:in|für|während) diese[mnrs]? (?:chat|gespräch|unterhaltung|übung)"
    r"|\b(?:verhalte dich wie|agiere als|tu so)\b",
    r"\b(?:in|per|durante) quest[ao] (?:chat|conversazione|esercizio)|\b(?:comportati|agisci) (?:come|da)|^fingi di",
    r"\b(?:in|voor|tijdens) (?:dit|deze) (?:gesprek|chat|oefening)|\b(?:doe alsof|gedraag je als)",
    r"\b(?:в этом|для этого) (?:чат|разговор|диалог)|\b(?:веди себя как|представь,? что ты|притворись)",
    r"(?:这次|本次|这个|这段|当前)(?:对话|聊天)|你(?:来|要)?(?:扮演|充当)|^请?(?:扮演|假装你)",
    r"この(?:会話|チャット)|になりきって|として振る舞って",
    r"\b(?:이|이번) (?:대화|채팅)|역할극",
    r"इस (?:चैट|बातचीत)|هذه المحادثة|\bbu (?:sohbet|konuşma)",
)
_FOR_NOW = (
    r"\b(?:por (?:ahora|hoy|agora|hoje|enquanto)|pour (?:l'instant|le moment|aujourd'hui)|vorerst|für (?:heute|jetzt)"
    r"|per (?:ora|oggi|adesso)|voorlopig|voor (?:nu|vandaag)|пока что|только сегодня|당분간|फ़िलहाल|şimdilik)\b",
    "暂时|仅限?今天|とりあえず|今だけ|今日だけ",
)


def _start(phrasing: _Phrasing) -> str:
    return rf"^¡?(?:(?:{phrasing.opening}),? )*"


def _standing(phrasing: _Phrasing) -> str:
    lasting, command = rf"(?:{phrasing.lasting})\b", rf"(?:{phrasing.command})\b"
    before = rf"(?:{lasting},? )+(?:(?:{phrasing.opening}),? )?{command}"
    after = rf"{command}(?: \w+){{0,3}} {lasting}"
    return rf"{_start(phrasing)}(?:{before}|{after}|{phrasing.idiom})"


_STANDING = regex.compile("|".join([*map(_standing, _PHRASINGS), *_WHOLE_PATTERNS]), regex.IGNORECASE)
_STYLES = [
    rf"{_start(phrasing)}(?:{phrasing.style})(?:[ -]\w+)?(?:,? (?:{phrasing.opening}))?[.!]?$"
    for phrasing in _PHRASINGS
]
_ABOUT_STYLE = regex.compile("|".join([*_STYLES, r"^请?用\w{1,3}[文语](?:回答|回复)我?[。！]?$"]), regex.IGNORECASE)
_SETS_UP = regex.compile("|".join(_SETTING_UP), regex.IGNORECASE)
_LIMIT = regex.compile("|".join(_FOR_NOW), regex.IGNORECASE)
_QUESTION = regex.compile(r"[?？؟]|[吗呢][。]?$")


def is_standing(clause: str) -> bool:
    return _STANDING.search(clause) is not None and not _QUESTION.search(clause)


def sets_up_this_chat(sentence: str) -> bool:
    return _SETS_UP.search(sentence) is not None


def names_a_limit(sentence: str) -> bool:
    return _LIMIT.search(sentence) is not None


def is_about_style(sentence: str) -> bool:
    return _ABOUT_STYLE.search(sentence) is not None
